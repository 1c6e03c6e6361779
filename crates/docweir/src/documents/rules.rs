//! Decides a document's next state, and the statement that stores it only over the old one. No I/O.

use bson::{Bson, Document, RawDocumentBuf, Uuid, doc};

use super::{Guard, Preset, Settings};
use crate::error::invalid;
use crate::value::{self, identical, same_fields};
use crate::{Error, Result};

/// The code of the conversion error that a failed guard raises.
pub const GUARD_FAILED: i32 = 241;

pub struct Rules {
    pub collection: String,
    pub settings: Settings,
    pub shard_key: Vec<String>,
}

/// One statement of an `update` command.
pub struct Save {
    pub statement: RawDocumentBuf,
    /// It cannot report through an upsert, or moves the document to another shard.
    pub goes_alone: bool,
}

impl Rules {
    fn version_field(&self) -> Option<&str> {
        Some(self.settings.version.as_str()).filter(|field| *field != Preset::None.field())
    }

    /// The version after `before`, or a new document's.
    fn next_version(&self, field: &str, before: Option<&Document>) -> Result<Bson> {
        Ok(match before.map(|before| before.get(field)) {
            _ if field == Preset::Beanie.field() => Uuid::new().into(),
            _ if field == Preset::Eve.field() => value::hex(&Uuid::new().bytes()).into(),
            None => 0.into(),
            Some(None | Some(Bson::Null)) => 1.into(),
            Some(Some(Bson::Int32(count))) => value::narrow(i64::from(*count) + 1),
            Some(Some(Bson::Int64(count))) => count.wrapping_add(1).into(),
            Some(Some(Bson::Double(count))) => (count + 1.0).into(),
            Some(_) => return invalid(format!("the stored {field} is no number; choose another version field")),
        })
    }

    pub fn first(&self, mut document: Document) -> Result<Document> {
        self.refuse_if_numbered("insert it through the sequence")?;
        if let Some(field) = self.version_field() {
            document.insert(field, self.next_version(field, None)?);
        }
        Ok(document)
    }

    pub fn refuse_if_numbered(&self, remedy: &str) -> Result<()> {
        if self.settings.numbered.is_empty() {
            return Ok(());
        }
        Err(Error::Rejected(format!("{} is numbered without gaps; {remedy}", self.collection)))
    }

    /// `edited`, with the fields that are not the caller's to change as they are in `before`.
    pub fn restrain(&self, before: &Document, mut edited: Document) -> Document {
        for field in self.settings.ignore.iter().map(String::as_str).chain(self.version_field()) {
            match before.get(field) {
                Some(kept) => edited.insert(field, kept),
                None => edited.remove(field),
            };
        }
        edited
    }

    /// What to store in place of `before`. An edit that changes nothing keeps the version.
    pub fn next(&self, before: &Document, edited: Document) -> Result<Document> {
        let (mut edited, id) = (self.restrain(before, edited), before.get("_id").cloned().unwrap_or_default());
        if edited.remove("_id").is_some_and(|given| !identical(&given, &id)) {
            return invalid("a save cannot change _id; create a new document");
        }
        if self.settings.numbered.iter().any(|field| before.get(field) != edited.get(field)) {
            self.refuse_if_numbered("a document's number and scope cannot change")?;
        }
        if let Some(operator) = edited.keys().find(|name| name.starts_with('$') && !before.contains_key(name)) {
            return invalid(format!("{operator} is no name for a field; a save takes no operators"));
        }
        let mut next: Document = [("_id".to_owned(), id)].into_iter().chain(edited).collect();
        if same_fields(&next, before) {
            return Ok(before.clone());
        }
        if let Some(field) = self.version_field() {
            next.insert(field, self.next_version(field, Some(before))?);
        }
        Ok(next)
    }

    fn guarded(&self, document: &Document) -> Document {
        let mut guarded = document.clone();
        self.settings.ignore.iter().for_each(|field| _ = guarded.remove(field));
        guarded
    }

    pub fn etag(&self, document: &Document) -> String {
        value::hex(&value::digest([&self.guarded(document).to_vec().unwrap_or_default()[..]])[..16])
    }

    fn shard_values<'a>(&'a self, document: &'a Document) -> impl Iterator<Item = (&'a String, &'a Bson)> {
        self.shard_key.iter().map(|path| {
            let mut names = path.split('.');
            let top = names.next().and_then(|name| document.get(name));
            (path, names.fold(top, |value, name| value?.as_document()?.get(name)).unwrap_or(&Bson::Null))
        })
    }

    fn filter(&self, document: &Document) -> Document {
        // No stored `_id` can be an operator, and only without `$eq` does the server skip its planner.
        let mut filter = doc! {"_id": document.get("_id")};
        filter.extend(self.shard_values(document).map(|(path, value)| (path.clone(), doc! {"$eq": value}.into())));
        filter
    }

    /// An expression that holds while the stored document is still `before`.
    fn guard(&self, before: &Document) -> Document {
        let version = self.version_field().and_then(|field| Some((field, before.get(field)?)));
        if let Some((field, version)) = version.filter(|_| self.settings.guard == Guard::Version) {
            return doc! {"$eq": [format!("${field}"), {"$literal": version}]};
        }
        let unset = |input, field| Bson::from(doc! {"$unsetField": {"field": field, "input": input}});
        doc! {"$eq": [self.settings.ignore.iter().fold("$$ROOT".into(), unset), {"$literal": self.guarded(before)}]}
    }

    /// A plain conditional update reports only a total. An upsert whose guard raises an error reports by statement.
    pub fn save(&self, before: &Document, next: &Document) -> Result<Save> {
        let keep = |input, field| {
            Bson::from(doc! {"$setField": {"field": field, "input": input, "value": format!("${field}")}})
        };
        let replacement = match same_fields(before, next) {
            true => "$$ROOT".into(),
            false => self.settings.ignore.iter().fold(doc! {"$literal": next}.into(), keep),
        };
        // It depends on the document, or the server would raise it while it plans.
        let failure = doc! {"$toInt": {"$type": "$_id"}};
        let pipeline = [doc! {"$replaceWith": {"$cond": [self.guard(before), replacement, failure]}}];
        // The document that an upsert starts from would pass the guard, and revive a deleted one.
        let is_filtered =
            |name: &String| name == "_id" || self.shard_key.iter().any(|path| path.split('.').next() == Some(name));
        let is_bare = before.keys().all(|name| is_filtered(name) || self.settings.ignore.contains(name));
        let goes_alone = is_bare || !self.shard_values(before).eq(self.shard_values(next));
        let statement = value::encode(&doc! {"q": self.filter(before), "u": pipeline.to_vec(), "upsert": !goes_alone});
        let too_large = |error| match error {
            Error::TooLarge(_) => {
                Error::TooLarge("a document over 7 MiB needs guard = \"version\", and none may pass 15 MiB".into())
            }
            other => other,
        };
        Ok(Save { statement: statement.map_err(too_large)?, goes_alone })
    }

    pub fn delete(&self, before: &Document) -> Result<RawDocumentBuf> {
        self.refuse_if_numbered("void a document instead of deleting it")?;
        let mut filter = self.filter(before);
        filter.insert("$expr", self.guard(before));
        value::encode(&doc! {"delete": &self.collection, "deletes": [{"q": filter, "limit": 1}]})
    }
}
