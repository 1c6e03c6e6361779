//! Jayway's JSONPath, run over the JSON text that [`super::text`] writes, so that results keep its spelling.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::text;
use crate::raw::json::{Spelling, write_quoted};
use crate::raw::{self, Value};
use crate::{Error, Result};

/// Bounds the recursion of parsing and of filters.
const PATH_BYTES_MAX: usize = 1000;
const FUNCTIONS: [&str; 8] = ["length", "size", "min", "max", "sum", "avg", "first", "last"];

#[derive(Debug)]
pub struct Path {
    pub text: String,
    steps: Vec<Step>,
}

#[derive(Debug)]
enum Step {
    /// A field's name, and that name as a JSON string.
    Field(String, Vec<u8>),
    Index(i64),
    Slice(Option<i64>, Option<i64>),
    All,
    /// The value and everything in it.
    Deep,
    /// Alternatives, each of tests that must all hold.
    Filter(Vec<Vec<Test>>),
    Function(&'static str),
}

#[derive(Debug)]
struct Test {
    negated: bool,
    steps: Vec<Step>,
    /// The orderings that pass, and the value to compare with. Without it the path has to exist.
    comparison: Option<(&'static [Option<Ordering>], serde_json::Value)>,
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let rooted = text.strip_prefix('$').map_or_else(|| format!(".{text}"), str::to_owned);
        let mut rest = rooted.as_str();
        match steps(&mut rest).filter(|_| rest.is_empty() && text.len() <= PATH_BYTES_MAX) {
            Some(steps) => Ok(Self { text: text.to_owned(), steps }),
            None => Err(Error::Refused(format!(
                "cannot read the path {text}; docweir takes names, indexes, slices, *, .., filters that compare, \
                 and the functions {}",
                FUNCTIONS.join(", ")
            ))),
        }
    }

    /// The names on it, if it holds nothing else.
    pub fn names(&self) -> Option<Vec<&str>> {
        self.steps.iter().map(|step| if let Step::Field(name, _) = step { Some(name.as_str()) } else { None }).collect()
    }

    /// The cell for a document; nothing if the path leads nowhere. `id` stands in for its `_id`.
    pub fn cell(&self, document: &[u8], id: Option<Value<'_>>, json: &mut Vec<u8>) -> Option<Vec<u8>> {
        let field = |name: &[u8], value| id.filter(|_| name == b"_id").unwrap_or(value);
        json.clear();
        // Most paths start with a name, and then only that field has to be written.
        let steps = match &self.steps[..] {
            [Step::Field(name, _), rest @ ..] => {
                text::write(json, field(name.as_bytes(), raw::get(document, name)?));
                rest
            }
            steps => {
                let document = raw::document(raw::fields(document).map(|(name, value)| (name, field(name, value))));
                text::write(json, Value { kind: raw::kind::DOCUMENT, bytes: &document });
                steps
            }
        };
        let found = walk(steps, json);
        if !steps.iter().all(|step| matches!(step, Step::Field(..) | Step::Index(_) | Step::Function(_))) {
            return Some([b"[", &found.join(&b","[..])[..], b"]"].concat());
        }
        Some(match &**found.first()? {
            b"null" => b"{}".to_vec(),
            quoted @ [b'"', ..] => serde_json::from_str::<String>(&String::from_utf8_lossy(quoted)).ok()?.into_bytes(),
            other => other.to_vec(),
        })
    }
}

fn eat(rest: &mut &str, token: &str) -> bool {
    rest.strip_prefix(token).inspect(|after| *rest = after).is_some()
}

fn eat_spaced(rest: &mut &str, token: &str) -> bool {
    rest.trim_start().strip_prefix(token).inspect(|after| *rest = after.trim_start()).is_some()
}

fn until<'a>(rest: &mut &'a str, ends: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
    taken
}

fn quoted<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let quote = rest.chars().next().filter(|first| ['\'', '"'].contains(first))?;
    let text;
    (text, *rest) = rest[1..].split_once(quote)?;
    Some(text)
}

fn field(name: &str) -> Step {
    let mut json = Vec::new();
    write_quoted(&mut json, name.as_bytes(), Spelling::Jackson);
    Step::Field(name.to_owned(), json)
}

fn steps(rest: &mut &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    loop {
        if eat(rest, "[") {
            *rest = rest.trim_start();
            steps.push(bracketed(rest).filter(|_| eat_spaced(rest, "]"))?);
        } else if eat(rest, ".") {
            steps.extend(eat(rest, ".").then_some(Step::Deep));
            match until(rest, |next| ".[]() =!<>&|".contains(next)) {
                "" if rest.starts_with('[') => {}
                "" => return None,
                "*" => steps.push(Step::All),
                name if eat(rest, "()") => steps.push(Step::Function(FUNCTIONS.iter().find(|known| **known == name)?)),
                name => steps.push(field(name)),
            }
        } else {
            return Some(steps);
        }
    }
}

fn bracketed(rest: &mut &str) -> Option<Step> {
    if eat(rest, "*") {
        return Some(Step::All);
    }
    if eat_spaced(rest, "?(") {
        let mut alternatives = vec![vec![test(rest)?]];
        loop {
            if eat_spaced(rest, "||") {
                alternatives.push(vec![]);
            } else if !eat_spaced(rest, "&&") {
                return eat_spaced(rest, ")").then_some(Step::Filter(alternatives));
            }
            alternatives.last_mut()?.push(test(rest)?);
        }
    }
    if let Some(name) = quoted(rest) {
        return Some(field(name));
    }
    let bound = |text: &str| if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) };
    let inside = until(rest, |next| next == ']');
    Some(match inside.split_once(':') {
        Some((from, to)) => Step::Slice(bound(from)?, bound(to)?),
        None => Step::Index(bound(inside)??),
    })
}

fn test(rest: &mut &str) -> Option<Test> {
    use Ordering::{Equal, Greater, Less};
    const OPERATORS: [(&str, &[Option<Ordering>]); 6] = [
        ("==", &[Some(Equal)]),
        ("!=", &[Some(Less), Some(Greater), None]),
        ("<=", &[Some(Less), Some(Equal)]),
        (">=", &[Some(Greater), Some(Equal)]),
        ("<", &[Some(Less)]),
        (">", &[Some(Greater)]),
    ];
    let negated = eat_spaced(rest, "!");
    let steps = eat(rest, "@").then(|| steps(rest))??;
    let Some((_, passes)) = OPERATORS.into_iter().find(|(operator, _)| eat_spaced(rest, operator)) else {
        return Some(Test { negated, steps, comparison: None });
    };
    let value = match quoted(rest) {
        Some(text) => text.into(),
        None => serde_json::from_str(until(rest, |next| ") &|".contains(next))).ok()?,
    };
    Some(Test { negated, steps, comparison: Some((passes, value)) })
}

/// The length of the value or name that well-formed `json` starts with.
fn value_length(json: &[u8]) -> usize {
    let (mut depth, mut in_string, mut bytes) = (0, false, json.iter().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => {}
            b',' | b':' if depth == 0 => return at,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    json.len()
}

/// An object's names and values, or an array's values.
fn members(json: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = if let [b'{' | b'[', inside @ .., _] = json { inside } else { &[] };
    let mut take = move || {
        let (taken, after) = rest.split_at(value_length(rest));
        rest = after.get(1..).unwrap_or_default();
        Some(taken).filter(|taken| !taken.is_empty())
    };
    std::iter::from_fn(move || Some((if json[0] == b'{' { take()? } else { &[] }, take()?)))
}

fn walk<'a>(steps: &[Step], json: &'a [u8]) -> Vec<Cow<'a, [u8]>> {
    let Some((step, rest)) = steps.split_first() else { return vec![json.into()] };
    let values = || members(json).map(|(_, value)| value);
    let items = || if json[0] == b'[' { values().collect() } else { Vec::new() };
    let from_end = |index: i64, count: usize| if index < 0 { index + count as i64 } else { index };
    let next: Vec<_> = match step {
        Step::Field(_, wanted) => {
            members(json).find(|(name, _)| name == wanted).map(|(_, value)| value).into_iter().collect()
        }
        Step::Index(index) => {
            let items = items();
            items.get(from_end(*index, items.len()) as usize).copied().into_iter().collect()
        }
        Step::Slice(from, to) => {
            let items = items();
            let bound = |bound: i64| from_end(bound, items.len()).max(0) as usize;
            items.iter().copied().take(to.map_or(usize::MAX, bound)).skip(from.map_or(0, bound)).collect()
        }
        Step::All => values().collect(),
        Step::Deep => {
            return walk(rest, json).into_iter().chain(values().flat_map(|value| walk(steps, value))).collect();
        }
        Step::Filter(alternatives) => {
            let mut candidates = if json[0] == b'[' { items() } else { vec![json] };
            candidates.retain(|value| alternatives.iter().any(|tests| tests.iter().all(|test| test.holds(value))));
            candidates
        }
        Step::Function("first") => items().first().copied().into_iter().collect(),
        Step::Function("last") => items().last().copied().into_iter().collect(),
        Step::Function(name) => return aggregate(name, json).map(Cow::Owned).into_iter().collect(),
    };
    next.into_iter().flat_map(|value| walk(rest, value)).collect()
}

fn aggregate(function: &str, json: &[u8]) -> Option<Vec<u8>> {
    if matches!(function, "length" | "size") {
        return b"{[".contains(&json[0]).then(|| members(json).count().to_string().into_bytes());
    }
    let numbers: Vec<f64> = members(json).filter_map(|(_, value)| str::from_utf8(value).ok()?.parse().ok()).collect();
    let combine = match function {
        "min" => f64::min,
        "max" => f64::max,
        _ => |sum, next| sum + next,
    };
    let total = numbers.iter().copied().reduce(combine).filter(|_| json[0] == b'[')?;
    let mut text = Vec::new();
    text::write_double(&mut text, if function == "avg" { total / numbers.len() as f64 } else { total });
    Some(text)
}

impl Test {
    fn holds(&self, json: &[u8]) -> bool {
        use serde_json::Value::{Number, String};
        let found = walk(&self.steps, json);
        let Some((passes, wanted)) = &self.comparison else { return found.is_empty() == self.negated };
        let ordering = found.first().and_then(|found| match (serde_json::from_slice(found).ok()?, wanted) {
            (Number(found), Number(wanted)) => found.as_f64()?.partial_cmp(&wanted.as_f64()?),
            (String(found), String(wanted)) => Some(found.cmp(wanted)),
            (found, _) => (found == *wanted).then_some(Ordering::Equal),
        });
        passes.contains(&ordering) != self.negated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_reach_into_documents_arrays_and_wrappers() {
        let document = bson::doc! {
            "a": {"b c": "x\"y", "n": null, "at": bson::DateTime::from_millis(5), "big": 7_i64},
            "items": [{"p": 1, "s": "a,b]"}, {"p": 2.5}, {"p": 4, "s": "z"}],
            "numbers": [1, 2, 6],
        };
        let cases = [
            ("$.a['b c']", Some("x\"y")),
            ("a.n", Some("{}")),
            ("$.a.at.$date", Some("5")),
            ("$.a.big", Some(r#"{"$numberLong":"7"}"#)),
            ("$.a.missing", None),
            ("$.items[9]", None),
            ("$.items[-1].s", Some("z")),
            ("$.items[*].s", Some(r#"["a,b]","z"]"#)),
            ("$.items[1:].p", Some("[2.5,4]")),
            ("$..p", Some("[1,2.5,4]")),
            ("$.items[?(@.p > 1 && !@.s || @.s == 'z')].p", Some("[2.5,4]")),
            ("$.items[?(@.p > 9)]", Some("[]")),
            ("$.numbers.avg()", Some("3.0")),
            ("$.items.length()", Some("3")),
        ];
        for (path, expected) in cases {
            let cell = Path::parse(path).unwrap().cell(&document.to_vec().unwrap(), None, &mut vec![]);
            assert_eq!(cell.as_deref().map(|cell| str::from_utf8(cell).unwrap()), expected, "{path}");
        }
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        for path in ["$.a[", "$.a b", "$.a.stddev()", "$.a[?(@.b =~ /x/)]", "$."] {
            assert!(Path::parse(path).unwrap_err().to_string().contains(path));
        }
    }
}
