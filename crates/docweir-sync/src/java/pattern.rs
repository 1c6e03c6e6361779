//! Turns a pattern of Java's `DateTimeFormatter` into a `strftime` one.

/// Nothing if the pattern has a letter that depends on a locale's weeks or on a zone.
pub fn to_strftime(pattern: &str) -> Option<String> {
    let (mut format, mut rest) = (String::new(), pattern);
    while let Some(first) = rest.chars().next() {
        if first == '\'' {
            let literal;
            (literal, rest) = rest[1..].split_once('\'')?;
            // Two quotes stand for one, inside a literal too.
            let quote = if literal.is_empty() || rest.starts_with('\'') { "'" } else { "" };
            format += &(literal.replace('%', "%%") + quote);
            continue;
        }
        let run;
        (run, rest) = rest.split_at(rest.find(|next| next != first).unwrap_or(rest.len()));
        let padded = |directive| format!("%{}{directive}", if run.len() == 1 { "-" } else { "" });
        format += &match (first, run.len()) {
            ('y' | 'u', 2) => "%y".into(),
            ('y' | 'u', 1 | 3 | 4) => padded('Y'),
            ('M' | 'L', 1 | 2) => padded('m'),
            ('M', 3) => "%b".into(),
            ('M', 4) => "%B".into(),
            ('d', 1 | 2) => padded('d'),
            ('D', 1 | 3) => padded('j'),
            ('H', 1 | 2) => padded('H'),
            ('h', 1 | 2) => padded('I'),
            ('m', 1 | 2) => padded('M'),
            ('s', 1 | 2) => padded('S'),
            ('S', digits @ 1..=9) => format!("%{digits}f"),
            ('Q' | 'q', 1) => "%q".into(),
            ('E', 1..=3) => "%a".into(),
            ('E', 4) => "%A".into(),
            ('a', 1) => "%p".into(),
            _ if first.is_ascii_alphabetic() || "[]{}#".contains(first) => return None,
            _ => run.replace('%', "%%"),
        };
    }
    Some(format)
}
