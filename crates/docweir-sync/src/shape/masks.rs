//! Masking rules, as a table stores them.

use std::collections::BTreeSet;

use docweir_paimon::Schema;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::raw::json;
use crate::{Error, Result};

const OPTION: &str = "docweir.masks";
const KEY_BYTES_MIN: usize = 16;

/// The secret with which values are hashed.
#[derive(Clone)]
pub struct MaskKey(Hmac<Sha256>);

impl std::fmt::Debug for MaskKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("MaskKey")
    }
}

impl MaskKey {
    /// Refuses a secret that is short enough to guess.
    pub fn new(secret: &str) -> Result<Self> {
        let key = Hmac::new_from_slice(secret.as_bytes()).ok().filter(|_| secret.len() >= KEY_BYTES_MIN);
        key.map(Self).ok_or_else(|| {
            Error::Refused(format!(
                "mask_key needs {KEY_BYTES_MIN} or more characters; make one with `openssl rand -hex 24`"
            ))
        })
    }

    /// Appends the HMAC-SHA-256 of `bytes`, in hex.
    pub(super) fn hash(&self, bytes: &[u8], out: &mut Vec<u8>) {
        json::hex(out, &self.0.clone().chain_update(bytes).finalize().into_bytes());
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Masks {
    pub drop: BTreeSet<String>,
    pub hash: BTreeSet<String>,
    /// Tells one key from another, and nothing of the key.
    fingerprint: Option<String>,
}

impl Masks {
    pub(super) fn add(&mut self, drop: &[String], hash: &[String], key: Option<&MaskKey>) -> Result<(), String> {
        self.drop.extend(drop.iter().cloned());
        self.hash.extend(hash.iter().cloned());
        if !hash.is_empty() {
            let mut fingerprint = Vec::new();
            key.ok_or("hash needs mask_key under [sync], or DOCWEIR_SYNC__MASK_KEY")?
                .hash(b"\xFFfingerprint", &mut fingerprint);
            self.fingerprint = Some(String::from_utf8_lossy(&fingerprint[..16]).into_owned());
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.drop.is_empty() && self.hash.is_empty()
    }

    pub fn stored_in(schema: &Schema) -> Result<Self> {
        let stored = schema.options.get(OPTION).map(|text| serde_json::from_str(text)).transpose();
        Ok(stored
            .map_err(|_| Error::Refused(format!("the table option {OPTION} is damaged; restore it")))?
            .unwrap_or_default())
    }

    pub(super) fn store_in(&self, schema: &mut Schema) {
        schema.options.remove(OPTION);
        schema.options.extend(
            (!self.is_empty()).then(|| (OPTION.to_owned(), serde_json::to_string(self).expect("masks are plain data"))),
        );
    }

    /// Refuses to write a table with less masking than it has, or with another key.
    pub fn must_cover(&self, schema: &Schema) -> Result<()> {
        let stored = Self::stored_in(schema)?;
        let still_hashed = |path: &&String| self.hash.contains(*path) && self.fingerprint == stored.fingerprint;
        let lacking = stored.drop.iter().chain(stored.hash.iter().filter(|path| !still_hashed(path)));
        let lacking: Vec<_> = lacking.filter(|path| !self.drop.contains(*path)).map(String::as_str).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the table masks {}, and this command lacks that rule or its key; pass the --config that has them, or \
             --accept-new-masks to rewrite the table with this command's",
            lacking.join(", ")
        )))
    }

    /// Whether a table that was written under `recipe` may hold values that these masks hide.
    pub fn go_beyond(&self, recipe: Option<&str>) -> bool {
        let recipe: serde_json::Value = recipe.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let before = Self::deserialize(&recipe["masks"]).unwrap_or_default();
        let is_hashed_anew = |path: &String| {
            !before.drop.contains(path) && (!before.hash.contains(path) || before.fingerprint != self.fingerprint)
        };
        !self.drop.is_subset(&before.drop) || self.hash.iter().any(is_hashed_anew)
    }
}
