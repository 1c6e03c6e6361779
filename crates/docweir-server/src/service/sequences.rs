//! Sequences, in JSON.

use docweir::json;
use docweir::sequence::Sequence;
use serde_json::{Value, json};

use super::Service;
use crate::Fault;

impl Service {
    async fn series(&self, name: &str, scope: Option<Value>) -> Result<Sequence, Fault> {
        Ok(self.sequence(name).await?.scope(json::parse(scope.unwrap_or_default())?))
    }

    /// `{first, last}`
    pub async fn next(&self, name: &str, scope: Option<Value>, count: i64) -> Result<Value, Fault> {
        let numbers = match scope {
            None => self.sequence(name).await?.take(count).await?,
            scope => self.series(name, scope).await?.take(count).await?,
        };
        Ok(json!({"first": number(*numbers.start()), "last": number(*numbers.end())}))
    }

    /// `{mode, last}`. A scope that has no series as text is read as JSON, so `2027` finds the number's.
    pub async fn last(&self, name: &str, scope: Option<Value>) -> Result<Value, Fault> {
        let series = self.series(name, scope.clone()).await?;
        let last = match (series.last().await?, scope.and_then(|scope| serde_json::from_str(scope.as_str()?).ok())) {
            (None, Some(scope)) => self.series(name, Some(scope)).await?.last().await?,
            (last, _) => last,
        };
        Ok(json!({"mode": series.settings().mode, "last": last.map(number)}))
    }

    /// `{last}`
    pub async fn advance(&self, name: &str, scope: Option<Value>, to: i64) -> Result<Value, Fault> {
        Ok(json!({"last": number(self.series(name, scope).await?.advance(to).await?)}))
    }

    /// `{id, number}`, and whether an earlier request had stored the document.
    pub async fn insert_numbered(
        &self,
        name: &str,
        document: Value,
        idempotency_key: Option<&str>,
    ) -> Result<(Value, bool), Fault> {
        let (sequence, mut document) = (self.sequence(name).await?, json::parse_document(document)?);
        json::read_dates(&mut document, &sequence.settings().dates)?;
        let stored = sequence.insert_document(document, idempotency_key).await?;
        Ok((json!({"id": json::render(&stored.id), "number": number(stored.number)}), stored.is_repeat))
    }
}

fn number(number: i64) -> Value {
    json::render(&number.into())
}
