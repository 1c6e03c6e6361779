//! How a collection is versioned, and the builder that says so.

use std::marker::PhantomData;
use std::sync::Arc;

use bson::oid::ObjectId;
use bson::{Bson, Uuid};
use serde::Deserialize;

use super::{Documents, Versioned};
use crate::db::Db;
use crate::error::invalid;
use crate::{Result, json};

/// The version field of a well-known library.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preset {
    /// `_lock_version`, counting. The default.
    LockVersion,
    /// `__v`, counting.
    Mongoose,
    /// `version`, counting.
    Version,
    /// `revision_id`, a new UUID each time.
    Beanie,
    /// `_etag`, a new string each time.
    Eve,
    /// No field.
    None,
}

impl Preset {
    pub(super) fn field(self) -> &'static str {
        ["_lock_version", "__v", "version", "revision_id", "_etag", "none"][self as usize]
    }
}

/// What a save compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Guard {
    /// The whole document, so it sees writers that raise no version.
    #[default]
    Content,
    /// The version alone, where one is stored. Documents over 7 MiB need this.
    Version,
}

/// How an `_id` is written in an address or on a command line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IdType {
    /// As hex.
    #[default]
    #[serde(alias = "objectId", alias = "ObjectId", alias = "object_id")]
    ObjectId,
    /// As itself.
    String,
    /// As digits.
    #[serde(alias = "int", alias = "long")]
    Integer,
    /// With dashes.
    Uuid,
    /// As Extended JSON.
    Json,
}

impl IdType {
    /// The `_id` that a text stands for.
    pub fn parse(self, text: &str) -> Result<Bson> {
        let id = match self {
            Self::ObjectId => ObjectId::parse_str(text).ok().map(Bson::from),
            Self::String => Some(text.into()),
            Self::Integer => text.parse().ok().map(crate::value::narrow),
            Self::Uuid => Uuid::parse_str(text).ok().map(Bson::from),
            Self::Json => serde_json::from_str(text).ok().and_then(|value| json::parse(value).ok()),
        };
        id.map_or_else(|| invalid(format!("the id is not of the collection's id_type, {}", self.name())), Ok)
    }

    /// The text of an `_id`. Fails if it is not of this type, since no address could name it.
    pub fn text(self, id: &Bson) -> Result<String> {
        match (self, id) {
            (Self::ObjectId, Bson::ObjectId(id)) => Ok(id.to_hex()),
            (Self::String, Bson::String(id)) if !id.is_empty() => Ok(id.clone()),
            (Self::Integer, Bson::Int32(id)) => Ok(id.to_string()),
            (Self::Integer, Bson::Int64(id)) => Ok(id.to_string()),
            (Self::Uuid, Bson::Binary(id)) if let Ok(id) = id.to_uuid() => Ok(id.to_string()),
            (Self::Json, id) => Ok(json::render(id).to_string()),
            _ => invalid(format!("the document needs an _id of the collection's id_type, {}", self.name())),
        }
    }

    /// An `_id` for a new document. No integer can be made up, so that gets one which [`IdType::text`] refuses.
    pub fn fresh(self) -> Bson {
        match self {
            Self::String => ObjectId::new().to_hex().into(),
            Self::Uuid => Uuid::new().into(),
            Self::ObjectId | Self::Integer | Self::Json => ObjectId::new().into(),
        }
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A versioned collection, as a configuration file describes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The version field, or `none`. `revision_id` and `_etag` get fresh values; any other counts.
    pub version: String,
    /// What a save compares.
    pub guard: Guard,
    /// Top-level fields that never make a save stale, and that no save overwrites.
    pub ignore: Vec<String>,
    /// The shard key's fields, for a user who may not read them from `config.collections`.
    pub shard_key: Option<Vec<String>>,
    /// How an `_id` is written as text.
    pub id_type: IdType,
    /// Fields that take ISO 8601 text as a date, where documents arrive as JSON.
    pub dates: Vec<String>,
    /// A gapless sequence's fields. They cannot change, and documents can be neither made nor deleted.
    #[serde(skip)]
    pub numbered: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: Preset::LockVersion.field().into(),
            guard: Guard::Content,
            ignore: vec![],
            shard_key: None,
            id_type: IdType::ObjectId,
            dates: vec![],
            numbered: vec![],
        }
    }
}

/// Describes a [`Versioned`].
#[must_use]
pub struct Builder<T> {
    db: Arc<Db>,
    collection: String,
    settings: Settings,
    of: PhantomData<fn(T) -> T>,
}

impl<T> Builder<T> {
    pub(crate) fn new(db: Arc<Db>, collection: &str) -> Self {
        Self { db, collection: collection.to_owned(), settings: Settings::default(), of: PhantomData }
    }

    /// All settings at once.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// The version field.
    pub fn preset(mut self, preset: Preset) -> Self {
        self.settings.version = preset.field().into();
        self
    }

    /// What a save compares.
    pub fn guard(mut self, guard: Guard) -> Self {
        self.settings.guard = guard;
        self
    }

    /// A top-level field that never makes a save stale, and that no save overwrites.
    pub fn ignore(mut self, field: &str) -> Self {
        self.settings.ignore.push(field.to_owned());
        self
    }

    /// Checks the settings, and looks up the shard key.
    pub async fn open(self) -> Result<Versioned<T>> {
        Ok(Versioned { documents: Documents::open(self.db, self.collection, self.settings).await?, of: PhantomData })
    }
}
