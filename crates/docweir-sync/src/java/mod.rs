//! The columns that Paimon's Java actions write: text as they spell it, JSON paths, and computed columns.

mod computed;
mod path;
mod pattern;
pub(crate) mod text;

use std::borrow::Cow;

pub(crate) use computed::Computed;
pub(crate) use path::Path;

/// How documents become columns of text.
#[derive(Debug, Default)]
pub struct Dialect {
    /// Column names and their paths. Without any, each top-level field is a column.
    pub(crate) specified: Vec<(String, Path)>,
    /// Each after those that it is computed from.
    pub(crate) computed: Vec<Computed>,
    pub(crate) wraps_object_ids: bool,
    pub(crate) lowers_names: bool,
    /// A field may turn a column of another type into text.
    pub(crate) retypes: bool,
}

impl Dialect {
    /// A name as the catalog holds it.
    pub(crate) fn fold<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.lowers_names { name.to_lowercase().into() } else { name.into() }
    }

    /// Whether a recipe is a dialect's.
    pub(crate) fn wrote(recipe: &str) -> bool {
        recipe.starts_with("java ")
    }

    /// Differs between two dialects that would write a document differently.
    pub(crate) fn recipe(&self) -> String {
        let paths = self.specified.iter().map(|(name, path)| format!("{name}={}", path.text));
        let computed = self.computed.iter().map(|column| column.text.clone());
        let mut parts: Vec<_> = paths.chain(computed).collect();
        parts.sort();
        format!("java {}", parts.join(" "))
    }
}
