//! Dead letters: the messages that the target refused.

use bson::{Bson, Document, doc};
use futures::future::try_join_all;
use serde::Serialize;

use super::Buffer;
use super::enqueue::Request;
use super::op::Message;
use super::target::DEAD;
use crate::error::invalid;
use crate::reply::number;
use crate::value::whole;
use crate::{Error, Result};

const PAGE_MAX: u32 = 1000;

/// A message that the target refused.
#[derive(Clone, Debug, Serialize)]
pub struct DeadLetter {
    /// `partition:offset`
    pub id: String,
    /// The message, as the HTTP interface takes it.
    pub message: serde_json::Value,
    /// MongoDB's error code.
    pub code: i32,
    /// MongoDB's words.
    pub error: String,
    /// When it was refused, in RFC 3339.
    pub at: String,
    #[serde(skip)]
    stored: (u32, Vec<u8>),
}

/// Some dead letters.
#[derive(Clone, Debug, Serialize)]
pub struct DeadPage {
    /// In the order of their ids.
    pub items: Vec<DeadLetter>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

impl DeadLetter {
    fn of(stored: &Document) -> Result<Self> {
        let (id, bytes) = (stored.get_document("_id")?, stored.get_binary_generic("message")?);
        let [partition, offset] = ["partition", "offset"].map(|name| whole(id.get(name)).unwrap_or(0));
        Ok(Self {
            id: format!("{partition}:{offset}"),
            message: Message::all(bytes).next().map(Message::to_json).unwrap_or_default(),
            code: stored.get_i32("code")?,
            error: stored.get_str("error")?.to_owned(),
            at: stored.get_datetime("at")?.try_to_rfc3339_string()?,
            stored: (partition as u32, bytes.clone()),
        })
    }
}

impl Buffer {
    fn letter_id(&self, text: &str) -> Result<Document> {
        match text
            .split_once(':')
            .and_then(|(partition, offset)| partition.parse::<i32>().ok().zip(offset.parse::<i64>().ok()))
        {
            Some((partition, offset)) => {
                Ok(doc! {"uuid": self.inner.log.uuid, "partition": partition, "offset": offset})
            }
            None => invalid("a dead letter's id is PARTITION:OFFSET, as the list gives it"),
        }
    }

    /// A filter for the letters with `ids`, or for all, after one.
    fn letters(&self, ids: Option<&[String]>, after: Option<&str>) -> Result<Document> {
        let mut range = doc! {"$gt": self.letter_id(after.unwrap_or("-1:0"))?, "$lt": {"uuid": self.inner.log.uuid, "partition": Bson::MaxKey}};
        if let Some(ids) = ids {
            range.insert("$in", ids.iter().map(|id| self.letter_id(id)).collect::<Result<Vec<_>>>()?);
        }
        Ok(doc! {"_id": range})
    }

    pub(super) async fn count_dead(&self) -> Result<i64> {
        Ok(self
            .inner
            .main
            .read(&doc! {"count": DEAD, "query": self.letters(None, None)?})
            .await
            .map(|reply| number(&reply.0, "n"))?
            .unwrap_or(0))
    }

    async fn page(&self, filter: Document, limit: u32) -> Result<Vec<DeadLetter>> {
        let reply =
            self.inner.main.read(&doc! {"find": DEAD, "filter": filter, "sort": {"_id": 1}, "limit": limit}).await?;
        reply.first_batch().map(|stored| DeadLetter::of(&stored.try_into()?)).collect()
    }

    /// Up to `limit` dead letters, after the one with the given id.
    pub async fn dead_letters(&self, after: Option<&str>, limit: u32) -> Result<DeadPage> {
        if !(1..=PAGE_MAX).contains(&limit) {
            return invalid(format!("limit must lie between 1 and {PAGE_MAX}"));
        }
        let items = self.page(self.letters(None, after)?, limit).await?;
        let last = items.last().map(|letter| letter.id.clone());
        let has_more = last.is_some() && !self.page(self.letters(None, last.as_deref())?, 1).await?.is_empty();
        Ok(DeadPage { items, next: last.filter(|_| has_more) })
    }

    /// Enqueues dead letters again, all of them without `ids`, and returns their count.
    pub async fn retry_dead(&self, ids: Option<&[String]>) -> Result<i64> {
        // A letter that is refused again comes back above these, and is left for the next time.
        let heads =
            try_join_all((0..self.settings().partitions).map(|partition| self.inner.log.head(partition))).await?;
        let mut count = 0;
        for (partition, head) in heads.iter().enumerate() {
            let mut filter = self.letters(ids, Some(&format!("{partition}:-1")))?;
            filter.get_document_mut("_id")?.insert("$lt", self.letter_id(&format!("{partition}:{}", head.end()))?);
            while let letters = self.page(filter.clone(), PAGE_MAX).await?
                && !letters.is_empty()
            {
                let again = letters.iter().map(|DeadLetter { id, stored: (partition, body), .. }| {
                    // So that a retry that is cut short, or runs twice, enqueues a letter once.
                    let once = Some((format!("docweir-dead-{id}"), String::new()));
                    self.enqueue(*partition, Request { body: body.clone(), count: 1, once })
                });
                try_join_all(again.collect::<Vec<_>>()).await?;
                let ids: Vec<_> = letters.into_iter().map(|letter| letter.id).collect();
                self.drop_dead(Some(&ids)).await.map_err(|error| Error::Unknown(error.to_string()))?;
                count += ids.len() as i64;
            }
        }
        Ok(count)
    }

    /// Deletes dead letters for good, all of them without `ids`, and returns their count.
    pub async fn drop_dead(&self, ids: Option<&[String]>) -> Result<i64> {
        Ok(self
            .inner
            .main
            .ensure(&doc! {"delete": DEAD, "deletes": [{"q": self.letters(ids, None)?, "limit": 0}]})
            .await?
            .count())
    }
}
