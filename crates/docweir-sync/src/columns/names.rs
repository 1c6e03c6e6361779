//! Gives fields column names that every reader accepts.

use std::collections::HashSet;

use docweir_paimon::Schema;

pub const EXTRA: &str = "_extra";

/// Paimon's system columns, Iceberg's metadata columns, and ours.
const RESERVED: [&str; 14] = [
    "_sequence_number",
    "_value_kind",
    "_level",
    "_row_id",
    "rowkind",
    "_file",
    "_pos",
    "_deleted",
    "_spec_id",
    "_partition",
    "_last_updated_sequence_number",
    "_change_type",
    "_change_ordinal",
    EXTRA,
];

/// The names in use. Most engines ignore letter case, so these do too.
pub struct Names(HashSet<String>);

impl Names {
    pub fn new(schema: &Schema) -> Self {
        let used = schema.columns.iter().map(|column| column.name.to_lowercase());
        Self(used.chain(RESERVED.map(str::to_owned)).collect())
    }

    /// A free name as near to `wanted` as can be.
    pub fn take(&mut self, wanted: &str) -> String {
        // Java Paimon takes a dot for a path, and a filter on such a column silently finds nothing.
        let mut base = wanted.replace(|character: char| character == '.' || character.is_control(), "_");
        if base.trim().is_empty() || base.to_lowercase().starts_with("_key_") {
            base.insert_str(0, "field");
        }
        let mut candidates = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
        candidates.find(|name| self.0.insert(name.to_lowercase())).expect("the numbers never run out")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_never_collide_with_each_other_or_with_reserved_ones() {
        let mut names = Names::new(&Schema::bare());
        let wanted = ["email", "Email", "email_2", "_ID", "", "a.b", "a_b", "rowkind", "_KEY_x", "_extra", "two words"];
        let expected = [
            "email",
            "Email_2",
            "email_2_2",
            "_ID_2",
            "field",
            "a_b",
            "a_b_2",
            "rowkind_2",
            "field_KEY_x",
            "_extra_2",
            "two words",
        ];
        assert_eq!(wanted.map(|name| names.take(name)), expected);
    }
}
