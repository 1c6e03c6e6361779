//! A set of keys that comes out sorted, and spills to disk past a size.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use arrow_array::builder::{BinaryBuilder, StringBuilder};
use arrow_array::{Array, BinaryArray, StringArray};

use super::{KeyKind, KeyStyle};
use crate::raw::Value;
use crate::{Error, Result};

/// Keeps a `$in` list far inside a command's 16 MB.
const CHUNK_BYTES_MAX: usize = 2 << 20;

/// Distinct keys in rising order of their text.
#[derive(Clone, Debug)]
pub struct Keys {
    /// The row keys.
    pub texts: StringArray,
    /// For each, an encoded `_id`; empty if no document can have that key.
    ids: BinaryArray,
}

impl Keys {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.texts.len()
    }

    /// The `_id`s to ask a server for.
    pub fn ids(&self) -> impl Iterator<Item = Value<'_>> {
        self.ids.iter().flatten().filter_map(Value::decode)
    }

    pub(crate) fn slice(&self, start: usize, count: usize) -> Self {
        Self { texts: self.texts.slice(start, count), ids: self.ids.slice(start, count) }
    }
}

struct Entry {
    /// The start of the text, which settles most comparisons without a look at the arena.
    prefix: [u64; 3],
    start: u32,
    text_bytes: u32,
    id_bytes: u32,
}

/// Keys in any order, with repeats.
pub struct KeySet {
    kind: Option<KeyKind>,
    style: KeyStyle,
    spill_bytes: usize,
    arena: Vec<u8>,
    entries: Vec<Entry>,
    spilled: Vec<File>,
}

fn disk_failure(cause: io::Error) -> Error {
    Error::Unavailable(format!(
        "cannot keep keys in {}: {cause}; free space or set TMPDIR",
        std::env::temp_dir().display()
    ))
}

impl KeySet {
    /// Without a `kind`, that of the first key is taken.
    pub fn new(kind: Option<KeyKind>, spill_bytes: usize) -> Self {
        Self { kind, style: KeyStyle::of(None), spill_bytes, arena: vec![], entries: vec![], spilled: vec![] }
    }

    pub(crate) fn styled(self, style: KeyStyle) -> Self {
        Self { style, ..self }
    }

    /// The kind that the texts were written with.
    pub fn kind(&self) -> Option<KeyKind> {
        self.kind
    }

    /// Whether nothing was added.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.spilled.is_empty()
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        self.arena.len() + self.entries.len() * size_of::<Entry>()
    }

    /// Adds the key of a document.
    pub fn add(&mut self, id: Value<'_>) -> Result<()> {
        let start = self.arena.len();
        self.kind.get_or_insert_with(|| self.style.usual([id])).write(id, &mut self.arena);
        let text_end = self.arena.len();
        self.arena.push(id.kind);
        self.arena.extend_from_slice(id.bytes);
        self.index(start, text_end)
    }

    /// Adds the key of a stored row.
    pub fn add_text(&mut self, text: &str) -> Result<()> {
        let start = self.arena.len();
        self.arena.extend_from_slice(text.as_bytes());
        self.arena.extend(self.kind.and_then(|kind| kind.decode(text)).unwrap_or_default());
        self.index(start, start + text.len())
    }

    fn index(&mut self, start: usize, text_end: usize) -> Result<()> {
        let mut prefix = [0; 24];
        let known = prefix.len().min(text_end - start);
        prefix[..known].copy_from_slice(&self.arena[start..start + known]);
        self.entries.push(Entry {
            prefix: std::array::from_fn(|word| u64::from_be_bytes(prefix.as_chunks().0[word])),
            start: start as u32,
            text_bytes: (text_end - start) as u32,
            id_bytes: (self.arena.len() - text_end) as u32,
        });
        if self.bytes() > self.spill_bytes { self.spill() } else { Ok(()) }
    }

    fn sort(&mut self) {
        let text = |entry: &Entry| entry.parts(&self.arena).0;
        self.entries.sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| text(a).cmp(text(b))));
        self.entries.dedup_by(|a, b| a.prefix == b.prefix && text(a) == text(b));
    }

    /// Moves what is in memory to a temporary file, which has no name and so cannot be left behind.
    pub fn spill(&mut self) -> Result<()> {
        self.sort();
        let (entries, arena) = (std::mem::take(&mut self.entries), std::mem::take(&mut self.arena));
        let write = || {
            let mut file = BufWriter::new(tempfile::tempfile()?);
            for part in entries.iter().flat_map(|entry| <[_; 2]>::from(entry.parts(&arena))) {
                file.write_all(&(part.len() as u32).to_le_bytes())?;
                file.write_all(part)?;
            }
            let mut file = file.into_inner()?;
            file.rewind().map(|()| file)
        };
        self.spilled.push(write().map_err(disk_failure)?);
        Ok(())
    }

    /// Ends the adding.
    pub fn sorted(mut self) -> Result<SortedKeys> {
        if !self.spilled.is_empty() {
            self.spill()?;
        }
        self.sort();
        let mut runs: Vec<_> =
            self.spilled.into_iter().map(|file| Run { file: BufReader::new(file), head: None }).collect();
        runs.iter_mut().try_for_each(Run::advance)?;
        Ok(SortedKeys { arena: self.arena, entries: self.entries.into_iter(), runs })
    }
}

impl Entry {
    fn parts<'a>(&self, arena: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        arena[self.start as usize..][..(self.text_bytes + self.id_bytes) as usize].split_at(self.text_bytes as usize)
    }
}

struct Run {
    file: BufReader<File>,
    head: Option<(Vec<u8>, Vec<u8>)>,
}

impl Run {
    fn advance(&mut self) -> Result<()> {
        let part = |file: &mut BufReader<File>| {
            let mut length = [0; 4];
            file.read_exact(&mut length)?;
            let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
            file.read_exact(&mut bytes).map(|()| bytes)
        };
        let next = |file: &mut BufReader<File>| match file.fill_buf()? {
            [] => Ok(None),
            _ => Ok(Some((part(file)?, part(file)?))),
        };
        self.head = next(&mut self.file).map_err(disk_failure)?;
        Ok(())
    }
}

/// The distinct keys of a [`KeySet`], either in memory or all on disk.
pub struct SortedKeys {
    arena: Vec<u8>,
    entries: std::vec::IntoIter<Entry>,
    runs: Vec<Run>,
}

impl SortedKeys {
    /// The next keys, at most `limit` of them.
    pub fn take(&mut self, limit: usize) -> Result<Option<Keys>> {
        let (mut texts, mut ids, mut count) = (StringBuilder::new(), BinaryBuilder::new(), 0);
        while count < limit && ids.values_slice().len() < CHUNK_BYTES_MAX {
            let lowest = self.runs.iter().filter_map(|run| run.head.as_ref()).min().cloned();
            let (text, id) = match (&lowest, self.entries.next()) {
                (Some((text, id)), _) => (&text[..], &id[..]),
                (None, Some(entry)) => entry.parts(&self.arena),
                (None, None) => break,
            };
            texts.append_value(str::from_utf8(text).expect("keys are written as UTF-8"));
            ids.append_value(id);
            count += 1;
            let holders = self.runs.iter_mut().filter(|run| run.head.as_ref().is_some_and(|(head, _)| head == text));
            holders.into_iter().try_for_each(Run::advance)?;
        }
        Ok((count > 0).then(|| Keys { texts: texts.finish(), ids: ids.finish() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_out_sorted_and_distinct_whether_or_not_they_spill() {
        let texts: Vec<_> = (0..3000).map(|n| format!("{}{}", "x".repeat(n % 40), n * 7919 % 500)).collect();
        let expected: Vec<_> = texts.iter().cloned().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        for spill_bytes in [usize::MAX, 10_000] {
            let mut set = KeySet::new(Some(KeyKind::String), spill_bytes);
            texts.iter().try_for_each(|text| set.add_text(text)).unwrap();
            assert!(set.bytes() <= spill_bytes);
            let (mut sorted, mut found) = (set.sorted().unwrap(), Vec::new());
            while let Some(keys) = sorted.take(64).unwrap() {
                assert!(keys.ids().map(Value::text).eq(keys.texts.iter().flatten().map(str::as_bytes)));
                found.extend(keys.texts.iter().flatten().map(str::to_owned));
            }
            assert_eq!(found, expected);
        }
    }
}
