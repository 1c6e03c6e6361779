//! Masks a document and lifts its nested fields as it arrives, so that nothing else ever sees a masked value.

use super::Shape;
use crate::raw::{self, Value, json, kind};
use crate::source::Documents;

/// What is left of a mask's path at some depth. An empty one has arrived.
#[derive(Clone, Copy, PartialEq)]
struct Pending<'a> {
    path: &'a str,
    drops: bool,
}

impl<'a> Pending<'a> {
    /// What is left of it inside a field. A name with dots of its own counts as several.
    fn enter(self, name: &[u8], inside: &mut Vec<Self>) {
        let (name, more) =
            name.iter().position(|byte| *byte == b'.').map_or((name, None), |at| (&name[..at], Some(&name[at + 1..])));
        let (first, rest) = self.path.split_once('.').unwrap_or((self.path, ""));
        let mut go_on = |next: Self| match more {
            Some(more) if !next.path.is_empty() => next.enter(more, inside),
            _ if !inside.contains(&next) => inside.push(next),
            _ => {}
        };
        if self.path.is_empty() || first == "**" {
            go_on(self);
        }
        let (first, rest) =
            if first == "**" && !rest.is_empty() { rest.split_once('.').unwrap_or((rest, "")) } else { (first, rest) };
        if first == "*" || first == "**" || first.as_bytes() == name {
            go_on(Self { path: rest, ..self });
        }
    }
}

fn begin(out: &mut Vec<u8>, kind: u8, name: &[u8]) {
    out.push(kind);
    out.extend_from_slice(name);
    out.push(0);
}

fn put(out: &mut Vec<u8>, name: &[u8], value: Value<'_>) {
    begin(out, value.kind, name);
    out.extend_from_slice(value.bytes);
}

/// Appends a length word, what `fill` writes, and a zero.
fn framed(out: &mut Vec<u8>, counts_itself: bool, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    fill(out);
    out.push(0);
    let length = (out.len() - start - if counts_itself { 0 } else { 4 }) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

impl Shape {
    pub fn rewrite(&self, documents: Documents) -> Documents {
        if self.masks.is_empty() && self.paths.is_empty() {
            return documents;
        }
        let masks = [(&self.masks.drop, true), (&self.masks.hash, false)].into_iter();
        let pending: Vec<_> =
            masks.flat_map(|(paths, drops)| paths.iter().map(move |path| Pending { path, drops })).collect();
        let (mut array, mut masked) = (Vec::with_capacity(documents.array.len()), Vec::new());
        framed(&mut array, true, |array| {
            for document in documents.iter() {
                masked.clear();
                framed(&mut masked, true, |out| {
                    self.mask_members(Value { kind: kind::DOCUMENT, bytes: document }, &pending, 0, out)
                });
                begin(array, kind::DOCUMENT, b"");
                framed(array, true, |out| self.lift(&masked, out));
            }
        });
        Documents { array: array.into(), ..documents }
    }

    /// The masks that change nothing in some documents.
    pub fn idle_masks(&self, documents: &Documents) -> Vec<String> {
        let is_idle = |path: &&String| {
            let (mut masked, pending) = (Vec::new(), [Pending { path, drops: true }]);
            documents.iter().all(|bytes| {
                masked.clear();
                framed(&mut masked, true, |out| {
                    self.mask_members(Value { kind: kind::DOCUMENT, bytes }, &pending, 0, out)
                });
                masked == bytes
            })
        };
        let masks = self.masks.drop.union(&self.masks.hash).filter(|path| !self.paths.contains_key(*path));
        masks.filter(is_idle).cloned().collect()
    }

    fn mask_members(&self, parent: Value<'_>, pending: &[Pending<'_>], depth: usize, out: &mut Vec<u8>) {
        let mut inside = Vec::new();
        for (name, value) in raw::fields(parent.bytes) {
            inside.clear();
            // A path passes through arrays, as in a query.
            inside.extend(pending.iter().filter(|_| parent.kind == kind::ARRAY));
            pending.iter().filter(|_| depth > 0 || name != b"_id").for_each(|mask| mask.enter(name, &mut inside));
            let has_arrived = |drops| inside.contains(&Pending { path: "", drops });
            match value.kind {
                // What cannot be looked into may hold anything.
                _ if has_arrived(true) || value.kind == kind::MALFORMED || depth >= json::DEPTH_MAX => {}
                _ if inside.is_empty() || value.kind == kind::NULL => put(out, name, value),
                kind::DOCUMENT | kind::ARRAY if value.kind == kind::ARRAY || !has_arrived(false) => {
                    begin(out, value.kind, name);
                    framed(out, true, |out| self.mask_members(value, &inside, depth + 1, out));
                }
                _ if has_arrived(false) => self.put_hash(out, name, value),
                _ => put(out, name, value),
            }
        }
    }

    /// Equal values get equal hashes, so that they still join. A string is hashed as itself.
    fn put_hash(&self, out: &mut Vec<u8>, name: &[u8], value: Value<'_>) {
        let mut text = Vec::new();
        if !value.write_plain(&mut text) {
            json::write_key(&mut text, value);
        }
        begin(out, kind::STRING, name);
        framed(out, false, |out| self.key.as_ref().expect("a hash mask needs the key").hash(&text, out));
    }

    fn lift(&self, document: &[u8], out: &mut Vec<u8>) {
        for (name, value) in raw::fields(document) {
            match self.paths.keys().any(|column| column.as_bytes() == name) {
                true => put(out, &[name, b"__field"].concat(), value),
                false => put(out, name, value),
            }
        }
        for (column, path) in &self.paths {
            let step = |at: Value<'_>| [kind::DOCUMENT, kind::ARRAY].contains(&at.kind);
            let found = path.split('.').try_fold(Value { kind: kind::DOCUMENT, bytes: document }, |at, name| {
                raw::get(at.bytes, name).filter(|_| step(at))
            });
            found.into_iter().for_each(|value| put(out, column.as_bytes(), value));
        }
    }
}

#[cfg(test)]
mod tests {
    use bson::{Document, doc};

    use super::*;
    use crate::{MaskKey, Namespace, Selection, Settings, TableSettings};

    fn rewritten(table: TableSettings, document: Document) -> String {
        let mut settings = Settings::new(Selection::new(&["d.c"], &[]).unwrap());
        (settings.tables, settings.mask_key) =
            ([("d.*".into(), table)].into(), Some(MaskKey::new("0123456789abcdef").unwrap()));
        let documents =
            Documents { array: doc! {"0": document}.to_vec().unwrap().into(), read_later: None, is_last: true };
        let mut text = Vec::new();
        let documents = Shape::of(&settings, &Namespace::new("d", "c")).unwrap().rewrite(documents);
        json::write(&mut text, Value { kind: kind::DOCUMENT, bytes: documents.iter().next().unwrap() });
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_drop_reaches_through_arrays_dotted_names_and_wildcards() {
        let drop = ["a.x", "**.pin", "m.*.y", "whole"].map(String::from).into();
        let document = doc! {
            "_id": {"pin": 1}, "a": [{"x": 1, "k": 2}, [{"x": 1}]], "a.x": 1, "whole.part": 1, "pin": 1,
            "deep": {"er": [{"pin": 1}]}, "m": {"any": {"y": 1, "z": 2}, "y": 3},
        };
        let expected = r#"{"_id":{"pin":1},"a":[{"k":2},[{}]],"deep":{"er":[{}]},"m":{"any":{"z":2},"y":3}}"#;
        assert_eq!(rewritten(TableSettings { drop, ..Default::default() }, document), expected);
    }

    #[test]
    fn a_mask_on_a_path_column_masks_its_field() {
        let paths = [("email".into(), "contact.mail".into())].into();
        let table = TableSettings { drop: vec!["email".into()], paths, ..Default::default() };
        assert_eq!(rewritten(table, doc! {"contact": {"mail": "a", "k": 1}}), r#"{"contact":{"k":1}}"#);
    }

    #[test]
    fn equal_values_hash_alike_and_a_path_column_sees_only_the_hash() {
        let table = TableSettings {
            hash: vec!["a.v".into()],
            paths: [("v".into(), "a.0.v".into())].into(),
            ..Default::default()
        };
        let text = rewritten(table, doc! {"a": [{"v": 7}, {"v": [7.0, null]}], "v": "own"});
        let hash = &text[12..76];
        assert_eq!(text.replace(hash, "#"), r##"{"a":[{"v":"#"},{"v":["#",null]}],"v__field":"own","v":"#"}"##);
    }
}
