//! Prints rows in aligned columns.

use std::io::{self, Write};

/// Shows control characters escaped, so that no value can drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|each| if each.is_control() { each.escape_debug().to_string() } else { each.into() }).collect()
}

/// Prints a header and rows.
pub fn print(header: Vec<String>, rows: Vec<Vec<String>>) -> io::Result<()> {
    let lines: Vec<Vec<_>> =
        std::iter::once(&header).chain(&rows).map(|line| line.iter().map(|cell| printable(cell)).collect()).collect();
    // One long value would otherwise pad every row.
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).min(60);
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let mut out = io::BufWriter::new(io::stdout().lock());
    for line in &lines {
        let cells: Vec<_> = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    out.flush()
}
