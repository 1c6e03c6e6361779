//! Index files of deletion vectors: for each data file, the positions of its hidden rows.

use roaring::RoaringBitmap;

use super::manifest::VectorRange;

const FILE_VERSION: u8 = 1;
/// Marks a 32-bit vector. pypaimon and Doris read no other kind.
const MAGIC: [u8; 4] = 1_581_511_376_u32.to_be_bytes();

/// An index file in the making.
pub struct IndexFile {
    pub bytes: Vec<u8>,
    pub ranges: Vec<VectorRange>,
}

impl Default for IndexFile {
    fn default() -> Self {
        Self { bytes: vec![FILE_VERSION], ranges: vec![] }
    }
}

impl IndexFile {
    pub fn push(&mut self, data_file: String, mut hidden: RoaringBitmap) {
        hidden.optimize();
        let mut payload = MAGIC.to_vec();
        hidden.serialize_into(&mut payload).expect("a vector takes any bytes");
        let (offset, length) = (self.bytes.len() as i32, payload.len() as i32);
        self.bytes.extend(length.to_be_bytes());
        self.bytes.extend(&payload);
        self.bytes.extend(crc32fast::hash(&payload).to_be_bytes());
        self.ranges.push(VectorRange { data_file, offset, length, cardinality: Some(hidden.len() as i64) });
    }
}

/// The vector at `range` of an index file; nothing if it is damaged.
pub fn decode(file: &[u8], range: &VectorRange) -> Option<RoaringBitmap> {
    let framed = file.get(usize::try_from(range.offset).ok()? + 4..)?;
    let (payload, rest) = framed.split_at_checked(usize::try_from(range.length).ok()?)?;
    if *rest.first_chunk()? != crc32fast::hash(payload).to_be_bytes() {
        return None;
    }
    RoaringBitmap::deserialize_from(payload.strip_prefix(&MAGIC)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_reads_back_and_any_flipped_bit_is_noticed() {
        let hidden: RoaringBitmap = (5..900).chain([70_000]).collect();
        let mut file = IndexFile::default();
        file.push("a".into(), RoaringBitmap::from([1]));
        file.push("b".into(), hidden.clone());
        let range = &file.ranges[1];
        assert_eq!(decode(&file.bytes, range), Some(hidden));
        for at in range.offset as usize + 4..file.bytes.len() {
            let mut damaged = file.bytes.clone();
            damaged[at] ^= 1;
            assert_eq!(decode(&damaged, range), None);
        }
    }
}
