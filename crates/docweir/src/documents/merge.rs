//! Carries differences from one document to another. No I/O.

use bson::{Bson, Document};

use crate::json::origins;
use crate::value::identical;

fn same(a: Option<&Bson>, b: Option<&Bson>) -> bool {
    a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| identical(a, b))
}

fn names<'a>(base: &'a Document, mine: &'a Document) -> impl Iterator<Item = &'a String> {
    mine.keys().chain(base.keys().filter(|name| !mine.contains_key(name)))
}

/// `stored` with the changes from `base` to `mine`, which are what a caller's type saw of it before and after.
pub fn apply(stored: &Document, base: &Document, mine: &Document) -> Document {
    let mut next = stored.clone();
    for name in names(base, mine).filter(|name| !same(base.get(name), mine.get(name))) {
        match mine.get(name) {
            Some(value) => next.insert(name, apply_value(stored.get(name), base.get(name), value)),
            None => next.remove(name),
        };
    }
    next
}

fn apply_value(stored: Option<&Bson>, base: Option<&Bson>, mine: &Bson) -> Bson {
    match (stored, base, mine) {
        (Some(stored), Some(base), _) if identical(base, mine) => stored.clone(),
        (Some(Bson::Document(stored)), Some(Bson::Document(base)), Bson::Document(mine)) => {
            apply(stored, base, mine).into()
        }
        (Some(Bson::Array(stored)), Some(Bson::Array(base)), Bson::Array(mine)) if stored.len() == base.len() => {
            let item =
                |(item, at): (_, Option<usize>)| apply_value(at.map(|at| &stored[at]), at.map(|at| &base[at]), item);
            mine.iter().zip(origins(mine, base, identical)).map(item).collect()
        }
        _ => mine.clone(),
    }
}

/// `theirs` with the changes from `base` to `mine`, or the paths that both sides changed. Arrays count as a whole.
pub fn merge(base: &Document, mine: &Document, theirs: &Document) -> Result<Document, Vec<String>> {
    let (mut merged, mut conflicts) = (theirs.clone(), Vec::new());
    for name in names(base, mine).filter(|name| !same(base.get(name), mine.get(name))) {
        match (base.get(name), mine.get(name), theirs.get(name)) {
            (base, Some(mine), theirs) if same(base, theirs) => _ = merged.insert(name, mine),
            (base, None, theirs) if same(base, theirs) => _ = merged.remove(name),
            (Some(Bson::Document(base)), Some(Bson::Document(mine)), Some(Bson::Document(theirs))) => {
                match merge(base, mine, theirs) {
                    Ok(inner) => _ = merged.insert(name, inner),
                    Err(paths) => conflicts.extend(paths.into_iter().map(|path| format!("{name}.{path}"))),
                }
            }
            // Even to equal values, because two increments look alike.
            _ => conflicts.push(name.clone()),
        }
    }
    if conflicts.is_empty() { Ok(merged) } else { Err(conflicts) }
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    #[test]
    fn fields_that_the_callers_type_lacks_survive_at_any_depth() {
        let stored = doc! {"n": 1, "x": 1, "a": {"n": 1, "x": 2}, "edited": [{"n": 1, "x": 3}], "moved": [{"n": 1, "x": 4}, {"n": 2, "x": 5}]};
        let base = doc! {"n": 1_i64, "a": {"n": 1}, "edited": [{"n": 1}], "moved": [{"n": 1}, {"n": 2}], "default": 0};
        let mine = doc! {"n": 1_i64, "a": {"n": 2}, "edited": [{"n": 9}], "moved": [{"n": 2}, {"n": 3}], "default": 0};
        let expected = doc! {"n": 1, "x": 1, "a": {"n": 2, "x": 2}, "edited": [{"n": 9, "x": 3}], "moved": [{"n": 2, "x": 5}, {"n": 3}]};
        assert_eq!(apply(&stored, &base, &mine), expected);
    }

    #[test]
    fn a_merge_takes_both_sides_and_names_what_both_changed() {
        let base = doc! {"a": {"x": 1, "y": 1}, "n": 1, "gone": 1};
        let merged =
            merge(&base, &doc! {"a": {"x": 2, "y": 1}, "n": 1}, &doc! {"a": {"x": 1, "y": 2}, "n": 2, "gone": 1});
        assert_eq!(merged, Ok(doc! {"a": {"x": 2, "y": 2}, "n": 2}));
        let both = doc! {"a": {"x": 2, "y": 1}, "n": 2, "gone": 1};
        assert_eq!(merge(&base, &both, &both), Err(vec!["a.x".into(), "n".into()]));
    }
}
