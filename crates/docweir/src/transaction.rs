//! One transaction of raw commands. Whoever runs it decides what a failure means.

use bson::RawDocumentBuf;
use mongodb::ClientSession;
use mongodb::options::{ReadConcern, WriteConcern};

use crate::db::Db;
use crate::reply::{Failure, Reply};

pub struct Transaction<'a> {
    db: &'a Db,
    session: &'a mut ClientSession,
}

impl<'a> Transaction<'a> {
    pub async fn start(db: &'a Db, session: &'a mut ClientSession) -> Result<Self, Failure> {
        let start = session.start_transaction().read_concern(ReadConcern::majority());
        db.within(start.write_concern(WriteConcern::majority())).await?;
        Ok(Self { db, session })
    }

    /// A reply with a write error means that the transaction is over.
    pub async fn run(&mut self, command: RawDocumentBuf) -> Result<Reply, Failure> {
        let database = self.session.client().database(self.db.database.name());
        self.db.within(database.run_raw_command(command).session(&mut *self.session).as_raw()).await.map(Reply)
    }

    /// After a failure it may have been committed all the same.
    pub async fn commit(self) -> Result<(), Failure> {
        self.db.within(self.session.commit_transaction()).await
    }

    /// Frees its locks sooner than the server would. It cannot commit either way.
    pub async fn abort(self) {
        _ = self.db.within(self.session.abort_transaction()).await;
    }
}
