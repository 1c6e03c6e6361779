//! The actions' command-line grammar. No value is ever repeated in a message, since it may be a secret.

use std::collections::BTreeMap;

use crate::{Error, Result};

/// Names, with underscores, and values. Each is taken out as it is read.
#[derive(Clone, Default)]
pub struct Flags(Vec<(String, String)>);

impl Flags {
    pub fn parse(words: &[String]) -> Result<Self> {
        let is_flag = |word: &&String| {
            word.starts_with("--") || (word.starts_with('-') && word[1..].starts_with(char::is_alphabetic))
        };
        let (mut flags, mut words) = (Self::default(), words.iter().peekable());
        while let Some(word) = words.next() {
            if !is_flag(&word) {
                let place =
                    flags.0.last().map_or("at the start".into(), |(name, _)| format!("after the value of --{name}"));
                return Err(Error::Refused(format!(
                    "a word {place} belongs to no flag; quote a value that has spaces"
                )));
            }
            match word.trim_start_matches('-').split_once('=') {
                Some((name, value)) => flags.push(name, value),
                None => flags.push(
                    word.trim_start_matches('-'),
                    words.next_if(|next| !is_flag(next)).map_or("", String::as_str),
                ),
            }
        }
        Ok(flags)
    }

    pub fn push(&mut self, name: &str, value: &str) {
        self.0.push((name.replace('-', "_"), value.to_owned()));
    }

    pub fn all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(found, _)| found == name).map(|(_, value)| value).collect()
    }

    pub fn one(&mut self, name: &str) -> Result<Option<String>> {
        let mut values = self.all(name);
        if values.len() > 1 {
            return Err(Error::Refused(format!("--{name} is given twice; give it once")));
        }
        Ok(values.pop().filter(|value| !value.is_empty()))
    }

    pub fn required(&mut self, name: &str) -> Result<String> {
        self.one(name)?.ok_or_else(|| Error::Refused(format!("--{name} is missing; add it")))
    }

    /// The keys and values of a flag that repeats. A key's last value wins.
    pub fn pairs(&mut self, name: &str) -> Result<BTreeMap<String, String>> {
        let pair = |text: String| {
            let (key, value) =
                text.split_once('=').ok_or_else(|| Error::Refused(format!("write each --{name} as KEY=VALUE")))?;
            Ok((key.trim().to_owned(), value.trim().to_owned()))
        };
        self.all(name).into_iter().map(pair).collect()
    }

    /// The flags that nothing has read.
    pub fn unread(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(name, _)| name)
    }
}

/// The items of `a,b`.
pub fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

pub fn truth(name: &str, value: Option<String>) -> Result<Option<bool>> {
    let parse = |value: String| {
        value.to_lowercase().parse().map_err(|_| Error::Refused(format!("{name} must be true or false")))
    };
    value.map(parse).transpose()
}
