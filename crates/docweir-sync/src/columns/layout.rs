//! Which column holds which field. The schema's comments and options record it.

use std::sync::Arc;

use docweir_paimon::{Column, ColumnType, Schema};

use super::java;
use crate::java::Dialect;
use crate::key::KeyKind;

const KEY_OPTION: &str = "docweir.key";
/// Followed by the id of a column whose type a user has chosen.
pub const DECLARED: &str = "docweir.declared.";
pub const FIELD_COMMENT: &str = "field: ";

/// What a STRING column holds, if not a field's plain text.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A field, as JSON.
    Json,
    /// A field's values that do not fit its column, as JSON.
    Sibling,
    /// The fields that have no column, as one JSON object.
    Extra,
}

impl Role {
    fn name(self) -> &'static str {
        ["json", "other", "extra"][self as usize]
    }

    pub fn of(schema: &Schema, id: i32) -> Option<Self> {
        let name = schema.options.get(&role_option(id))?;
        [Self::Json, Self::Sibling, Self::Extra].into_iter().find(|role| role.name() == name)
    }

    pub fn assign(self, schema: &mut Schema, id: i32) {
        schema.options.insert(role_option(id), self.name().to_owned());
    }
}

pub fn role_option(id: i32) -> String {
    format!("docweir.column.{id}")
}

/// Names the spelling of the field that a lower-case column holds.
pub fn claim_option(id: i32) -> String {
    format!("docweir.field.{id}")
}

/// The kind of key that a table writes plainly, once it has seen one.
pub fn key_kind(schema: &Schema) -> Option<KeyKind> {
    let name = schema.options.get(KEY_OPTION)?;
    KeyKind::ALL.into_iter().chain(KeyKind::JAVA).find(|kind| kind.name() == name)
}

pub fn with_key_kind(schema: &Schema, kind: KeyKind) -> Schema {
    let mut schema = schema.clone();
    schema.options.entry(KEY_OPTION.to_owned()).or_insert_with(|| kind.name().to_owned());
    schema
}

/// The name of the field that a column holds.
pub fn field_of(column: &Column) -> &str {
    column.comment.as_deref().and_then(|comment| comment.strip_prefix(FIELD_COMMENT)).unwrap_or(&column.name)
}

pub fn is_sibling(schema: &Schema, column: &Column) -> bool {
    Role::of(schema, column.id) == Some(Role::Sibling)
}

/// A top-level field, and the indexes of its columns.
pub struct Field {
    pub name: String,
    pub column: usize,
    pub kind: ColumnType,
    pub is_json: bool,
    /// Its column never widens.
    pub is_declared: bool,
    pub sibling: Option<usize>,
}

pub struct Layout {
    pub schema: Arc<Schema>,
    /// The key comes first.
    pub fields: Vec<Field>,
    pub by_name: foldhash::HashMap<Vec<u8>, usize>,
    pub extra: Option<usize>,
    pub dialect: Option<Arc<Dialect>>,
    /// The indexes of the dialect's columns, for those that exist.
    pub specified: Vec<Option<usize>>,
    pub computed: Vec<Option<usize>>,
}

impl Layout {
    pub fn new(schema: Arc<Schema>, dialect: Option<Arc<Dialect>>) -> Self {
        let (specified, computed) = dialect.as_ref().map(|dialect| java::locate(dialect, &schema)).unwrap_or_default();
        let by_name = Default::default();
        let mut layout =
            Self { schema: schema.clone(), fields: vec![], by_name, extra: None, dialect, specified, computed };
        for (index, column) in schema.columns.iter().enumerate() {
            let role = Role::of(&schema, column.id);
            let name = match &layout.dialect {
                _ if index == 0 || role == Some(Role::Extra) => Some(column.name.as_str()),
                Some(dialect) if !dialect.specified.is_empty() || layout.computed.contains(&Some(index)) => None,
                Some(dialect) if dialect.lowers_names => {
                    schema.options.get(&claim_option(column.id)).map(String::as_str)
                }
                _ => Some(field_of(column)),
            };
            let Some(name) = name else { continue };
            match (role, layout.by_name.get(name.as_bytes())) {
                (Some(Role::Extra), _) => layout.extra = Some(index),
                (Some(Role::Sibling), Some(&field)) => layout.fields[field].sibling = Some(index),
                (Some(Role::Sibling), None) | (_, Some(_)) => {}
                (_, None) => {
                    layout.by_name.insert(name.into(), layout.fields.len());
                    let is_json = role == Some(Role::Json);
                    layout.fields.push(Field {
                        name: name.into(),
                        column: index,
                        kind: column.kind,
                        is_json,
                        is_declared: schema.options.contains_key(&format!("{DECLARED}{}", column.id)),
                        sibling: None,
                    });
                }
            }
        }
        layout
    }
}
