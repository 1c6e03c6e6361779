//! The one place that decides what MongoDB's replies and the driver's errors mean.

use bson::{RawBsonRef, RawDocument, RawDocumentBuf};
use mongodb::error::ErrorKind;

use crate::Error;
use crate::singles::ID_INDEX;

pub const DUPLICATE_KEY: i32 = 11000;
/// Elections, shutdowns, killOp, networks between servers, locks, snapshots, overload and moving data: the same
/// command can succeed later.
const PASSING: [i32; 41] = [
    6, 7, 24, 46, 50, 63, 64, 70, 89, 91, 112, 133, 134, 150, 189, 202, 217, 239, 246, 249, 250, 251, 262, 267, 272,
    319, 358, 402, 406, 407, 412, 433, 449, 9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436,
];
/// Unauthorized and OutOfDiskSpace say nothing against a document.
const NOT_THE_DOCUMENT: [i32; 3] = [13, 8000, 14031];

/// Why a command has no reply that says `ok`.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Option<i32>,
    pub message: String,
    /// The command may have reached a server.
    pub was_sent: bool,
}

impl Failure {
    pub fn silence() -> Self {
        Self { code: None, message: "MongoDB gave no answer".into(), was_sent: true }
    }

    /// The command may have been carried out.
    pub fn leaves_doubt(&self) -> bool {
        self.was_sent && self.may_pass()
    }

    pub fn may_pass(&self) -> bool {
        self.code.is_none_or(|code| PASSING.contains(&code))
    }
}

impl From<mongodb::error::Error> for Failure {
    fn from(error: mongodb::error::Error) -> Self {
        let (code, message, was_sent) = match *error.kind {
            ErrorKind::Command(command) => match command.message.split_once(" to execute command { ") {
                // After its verb and collection, the message repeats the command, documents included.
                Some((refusal, repeated)) => {
                    let action = repeated.split(',').next().unwrap_or_default();
                    (Some(command.code), format!("{refusal} for {action}; grant the user that action"), true)
                }
                None => (Some(command.code), command.message, true),
            },
            ErrorKind::ServerSelection { .. } => {
                (None, "no primary of MongoDB can be reached; check the address and the servers".into(), false)
            }
            // The driver ends commands in flight with it too.
            ErrorKind::ConnectionPoolCleared { .. } => return Self::silence(),
            ErrorKind::Authentication { .. } => {
                (None, "MongoDB refused the login; check the user name, the password and authSource".into(), false)
            }
            kind => (None, format!("MongoDB: {kind}"), true),
        };
        Self { code, message, was_sent }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.code.filter(|code| !failure.may_pass() && !NOT_THE_DOCUMENT.contains(code)) {
            Some(code) => Self::Rejected(format!("MongoDB refuses: {} (code {code})", failure.message)),
            None => Self::Unavailable(failure.message),
        }
    }
}

/// One statement of a write that failed.
#[derive(Clone, Debug)]
pub struct WriteError {
    pub index: usize,
    pub code: i32,
    pub message: String,
}

impl WriteError {
    /// Whether the unique index of this name turned the document away.
    pub fn collides_on(&self, index: &str) -> bool {
        let Some((head, _)) = self.message.split_once(" dup key: ").filter(|_| self.code == DUPLICATE_KEY) else {
            return false;
        };
        // A clustered collection names no index for its `_id`.
        let named = head.split_once(" index: ").map_or(ID_INDEX, |(_, rest)| rest);
        named.split(" collation: ").next() == Some(index)
    }

    pub fn failure(self) -> Failure {
        Failure { code: Some(self.code), message: self.message, was_sent: true }
    }
}

impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        error.failure().into()
    }
}

pub struct Reply(pub RawDocumentBuf);

/// A whole number of any BSON type but decimal.
pub fn integer(value: Option<RawBsonRef<'_>>) -> Option<i64> {
    match value? {
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number),
        RawBsonRef::Double(number) => Some(number.floor() as i64).filter(|_| number.is_finite()),
        _ => None,
    }
}

pub fn number(document: &RawDocument, name: &str) -> Option<i64> {
    integer(document.get(name).ok()?)
}

fn documents(array: Option<&bson::RawArray>) -> impl Iterator<Item = &RawDocument> {
    array.into_iter().flatten().filter_map(|item| item.ok()?.as_document())
}

impl Reply {
    /// The statements that matched or were inserted.
    pub fn count(&self) -> i64 {
        number(&self.0, "n").unwrap_or(0)
    }

    /// The document of a `findAndModify`.
    pub fn value(&self) -> Option<&RawDocument> {
        self.0.get_document("value").ok()
    }

    pub fn first_batch(&self) -> impl Iterator<Item = &RawDocument> {
        documents(self.0.get_document("cursor").and_then(|cursor| cursor.get_array("firstBatch")).ok())
    }

    pub fn write_errors(&self) -> impl Iterator<Item = WriteError> {
        documents(self.0.get_array("writeErrors").ok()).map(write_error)
    }

    pub fn time(&self) -> Option<bson::Timestamp> {
        self.0.get_timestamp("operationTime").ok()
    }

    /// What keeps a reply that says `ok` from being the last word on a write.
    pub fn doubt(&self) -> Option<Failure> {
        let undurable = self
            .0
            .get_document("writeConcernError")
            .ok()
            .map(|error| Failure { code: None, ..write_error(error).failure() });
        undurable.or_else(|| self.write_errors().map(WriteError::failure).find(Failure::may_pass))
    }
}

fn write_error(error: &RawDocument) -> WriteError {
    WriteError {
        index: number(error, "index").unwrap_or(0) as usize,
        code: number(error, "code").unwrap_or(0) as i32,
        message: error.get_str("errmsg").unwrap_or_default().to_owned(),
    }
}
