//! Avro container files whose header holds a schema exactly as we wrote it.

use std::collections::HashMap;

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, Reader, Schema, Writer};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// A record schema and the codec of its files.
pub struct Layout {
    text: String,
    schema: Schema,
    codec: Codec,
}

impl Layout {
    pub fn new(schema: serde_json::Value, codec: Codec) -> Self {
        Self { text: schema.to_string(), schema: Schema::parse(schema).expect("our Avro schemas are valid"), codec }
    }

    pub fn encode<T: Serialize>(&self, records: impl IntoIterator<Item = T>, metadata: &[(&str, String)]) -> Vec<u8> {
        self.try_encode(records, metadata).expect("our records fit their Avro schemas")
    }

    /// The library's own header drops `logicalType: map`, without which Iceberg reads no statistics.
    fn try_encode<T: Serialize>(
        &self,
        records: impl IntoIterator<Item = T>,
        metadata: &[(&str, String)],
    ) -> apache_avro::AvroResult<Vec<u8>> {
        let mut header: HashMap<String, Value> =
            metadata.iter().map(|(key, value)| (key.to_string(), value.as_bytes().into())).collect();
        header.insert("avro.schema".into(), self.text.as_bytes().into());
        header.insert("avro.codec".into(), self.codec.into());
        let marker = uuid::Uuid::new_v4().into_bytes();
        let mut file = b"Obj\x01".to_vec();
        let header_schema = Schema::map(Schema::Bytes).build();
        GenericDatumWriter::builder(&header_schema).build()?.write_value(&mut file, Value::Map(header))?;
        file.extend(marker);
        let mut writer = Writer::append_to_with_codec(&self.schema, file, self.codec, marker)?;
        for record in records {
            writer.append_ser(record)?;
        }
        writer.into_inner()
    }
}

/// Reads records by field name, so other writers' versions of a schema work too.
pub fn decode<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<Vec<T>> {
    let records = || Reader::new(bytes)?.map(|value| apache_avro::from_value(&value?)).collect::<Result<_, _>>();
    records().map_err(|cause| Error::damaged(name, cause))
}
