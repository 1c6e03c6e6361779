//! Who may do what, and the refusal of pages in somebody's browser.

use std::collections::BTreeMap;
use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;
use wildmatch::WildMatch;

use crate::Fault;

const SECRET_CHARS_MIN: usize = 16;

/// A bearer token, and the names that it may use: `posts`, `docs/posts`, `buffers/*` or `*`.
pub struct Token {
    /// What follows `Bearer`.
    pub secret: String,
    /// What it may look at.
    pub read: Vec<String>,
    /// What it may change, and look at.
    pub write: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Right {
    Read,
    Write,
}

pub(crate) struct Grant {
    secret: String,
    scopes: Vec<(WildMatch, Right)>,
}

/// The tokens of a server. Without any, whoever is on the same machine may do anything.
#[derive(Default)]
pub struct Access(Vec<std::sync::Arc<Grant>>);

/// Who made a request.
#[derive(Clone)]
pub(crate) struct Caller(Option<std::sync::Arc<Grant>>);

fn forbidden(message: impl Into<String>) -> Fault {
    Fault::new(StatusCode::FORBIDDEN, "forbidden", message)
}

impl Access {
    /// Takes tokens by their names, which only appear in messages.
    pub fn new(tokens: BTreeMap<String, Token>) -> docweir::Result<Self> {
        let mut access = Self::default();
        for (name, Token { secret, read, write }) in tokens {
            let secret = secret.trim().to_owned();
            if secret.len() < SECRET_CHARS_MIN
                || !secret.is_ascii()
                || access.0.iter().any(|other| other.secret == secret)
            {
                let remedy = "make one with `openssl rand -hex 24`";
                return Err(docweir::Error::Invalid(format!(
                    "the token {name} needs a secret of its own, of {SECRET_CHARS_MIN} or more ASCII characters; {remedy}"
                )));
            }
            let scopes = [(read, Right::Read), (write, Right::Write)].into_iter();
            let scopes =
                scopes.flat_map(|(names, right)| names.into_iter().map(move |name| (WildMatch::new(&name), right)));
            access.0.push(Grant { secret, scopes: scopes.collect() }.into());
        }
        Ok(access)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.is_empty()
    }

    /// Refuses what another site's page has sent, or sent under a name of its own that it points at this machine.
    pub(crate) fn check_origin(&self, headers: &HeaderMap) -> Result<(), Fault> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST);
        if self.is_open() && !host.is_none_or(is_loopback) {
            return Err(forbidden("without tokens, this server answers only to localhost and loopback addresses"));
        }
        match text(header::ORIGIN) {
            Some(origin) if host.is_none() || origin.split_once("://").map(|(_, host)| host) != host => {
                Err(forbidden("a page from another origin may not use this server"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn caller(&self, headers: &HeaderMap) -> Result<Caller, Fault> {
        if self.is_open() {
            return Ok(Caller(None));
        }
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let secret =
            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, secret)| secret.trim());
        let grant = self.0.iter().find(|grant| grant.secret.as_bytes().ct_eq(secret.as_bytes()).into());
        let unknown = || {
            Fault::new(
                StatusCode::UNAUTHORIZED,
                "unauthorized",
                "send a configured token as Authorization: Bearer SECRET",
            )
        };
        Ok(Caller(Some(grant.ok_or_else(unknown)?.clone())))
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

impl Caller {
    pub fn may(&self, right: Right, kind: &str, name: &str) -> bool {
        let covers = |(scope, granted): &(WildMatch, Right)| {
            let named = if scope.pattern_chars().contains(&'/') { &format!("{kind}/{name}") } else { name };
            (right == Right::Read || *granted == Right::Write) && scope.matches(named)
        };
        self.0.as_ref().is_none_or(|grant| grant.scopes.iter().any(covers))
    }

    pub fn need(&self, right: Right, kind: &str, name: &str) -> Result<(), Fault> {
        let list = if right == Right::Read { "read" } else { "write" };
        if self.may(right, kind, name) {
            Ok(())
        } else {
            Err(forbidden(format!("this token lacks {kind}/{name} in its {list} list")))
        }
    }
}
