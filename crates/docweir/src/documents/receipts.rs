//! Writes that can be repeated across processes: each lands in one transaction with its receipt.

use bson::{DateTime, Document, RawDocumentBuf, doc};
use tokio::sync::OnceCell;

use super::store::{Store, has_passed};
use crate::db::{Backoff, Topology};
use crate::error::invalid;
use crate::reply::{Failure, Reply};
use crate::singles::{ID_INDEX, insert_command};
use crate::transaction::Transaction;
use crate::{Error, Result, value};

const RECEIPTS: &str = "docweir_receipts";
const KEPT_SECONDS: i32 = 86_400;

/// Names a request, so that repeating it within 24 hours returns its first result.
#[derive(Clone, Debug)]
pub struct Idempotency {
    key: String,
    request_hash: String,
}

impl Idempotency {
    /// `request` is whatever tells this request from another that is sent under the same key by mistake.
    pub fn new(key: &str, request: &[u8]) -> Result<Self> {
        Ok(Self {
            key: value::short_text("an idempotency key", key)?.to_owned(),
            request_hash: value::hex(&value::digest([request])),
        })
    }
}

/// A write of one statement, and the document to answer with.
pub struct Planned {
    pub command: RawDocumentBuf,
    pub result: Document,
    /// The document that its guard expects.
    pub before: Option<Document>,
}

#[derive(Default)]
pub struct Receipts(OnceCell<()>);

impl Receipts {
    /// Runs what `plan` makes of the present state, unless a receipt has the result already.
    ///
    /// With `replans`, a failed guard makes it plan again instead of being stale.
    pub async fn once<F: Future<Output = Result<Planned>>>(
        &self,
        store: &Store,
        request: &Idempotency,
        replans: bool,
        plan: impl Fn() -> F,
    ) -> Result<Document> {
        self.0.get_or_try_init(|| prepare(store)).await?;
        let id = doc! {"collection": &store.rules.collection, "key": &request.key};
        let (mut backoff, mut doubt) = (Backoff::new(store.db.deadline), None);
        loop {
            let attempt = async {
                let planned = plan().await;
                // After the plan's read, so that a refusal never stems from this request's own first attempt.
                if let Some(receipt) = store.db.find_one(RECEIPTS, doc! {"_id": &id}).await? {
                    let is_ours = receipt.get_str("request_hash").is_ok_and(|hash| hash == request.request_hash);
                    return if is_ours {
                        Ok(Ok(receipt.get_document("result")?.clone()))
                    } else {
                        Err(Error::KeyReused)
                    };
                }
                let Planned { command, result, before } = planned?;
                let receipt =
                    doc! {"_id": &id, "request_hash": &request.request_hash, "result": &result, "at": DateTime::now()};
                match (transact(store, value::encode(&receipt)?, command, &mut doubt).await?, before) {
                    (Err(failure), _) => Ok(Err(failure.into())),
                    (Ok(reply), None) => match reply.write_errors().next() {
                        Some(error) => Err(if error.collides_on(ID_INDEX) { Error::Exists } else { error.into() }),
                        None => Ok(Ok(result)),
                    },
                    (Ok(reply), Some(_)) if has_passed(&reply)? => Ok(Ok(result)),
                    (Ok(_), Some(before)) if replans => Ok(Err(store.why_not(&before).await)),
                    (Ok(_), Some(before)) => Err(store.why_not(&before).await),
                }
            };
            match attempt.await {
                Ok(Err(_)) if backoff.wait().await => {}
                Ok(Err(error)) | Err(error @ Error::Unavailable(_)) => return Err(doubt.map_or(error, Error::Unknown)),
                Ok(result) => return result,
                Err(error) => return Err(error),
            }
        }
    }
}

async fn prepare(store: &Store) -> Result<()> {
    if store.db.topology().await? == Topology::Standalone {
        return invalid("an idempotency key needs transactions; make the server a replica set, or leave the key out");
    }
    let index = doc! {"key": {"at": 1}, "name": "at_1", "expireAfterSeconds": KEPT_SECONDS};
    store.db.ensure(&doc! {"createIndexes": RECEIPTS, "indexes": [index]}).await.map(drop)
}

/// The command's reply, committed if it changed what it should; or a failure that is worth another attempt.
async fn transact(
    store: &Store,
    receipt: RawDocumentBuf,
    command: RawDocumentBuf,
    doubt: &mut Option<String>,
) -> Result<Result<Reply, Failure>> {
    let mut session = store.db.transactional_session().await?;
    let mut transaction = Transaction::start(&store.db, &mut session).await?;
    let written = async {
        let reply = transaction.run(insert_command(RECEIPTS, [receipt], true)).await?;
        // Another attempt of the same request has landed, and the next round finds its receipt.
        reply.write_errors().next().map_or(Ok(()), |error| Err(Failure { code: None, ..error.failure() }))?;
        transaction.run(command).await
    };
    match written.await.and_then(|reply| reply.doubt().map_or(Ok(reply), Err)) {
        Ok(reply) if reply.count() > 0 && reply.write_errors().next().is_none() => {
            Ok(transaction.commit().await.map(|()| reply).inspect_err(|failure| *doubt = Some(failure.message.clone())))
        }
        outcome => {
            transaction.abort().await;
            match outcome {
                // A router reports a statement's error as the command's.
                Err(failure) if !failure.may_pass() => Ok(Ok(Reply(
                    bson::rawdoc! {"writeErrors": [{"code": failure.code.unwrap_or(0), "errmsg": failure.message}]},
                ))),
                outcome => Ok(outcome),
            }
        }
    }
}
