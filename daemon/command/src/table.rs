//! Text for a terminal: tables, sizes and errors.

use std::io::{self, Write};

/// Prints rows under their headings. A cell may hold untrusted text, so its control characters are replaced.
pub fn print<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}")).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    // A reader that has seen enough, such as `head`, is no error.
    drop(io::stdout().write_all(rows.iter().map(line).collect::<String>().as_bytes()));
}

pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..0x10_0000 => format!("{} KiB", bytes.div_ceil(1024)),
        _ => format!("{} MiB", bytes >> 20),
    }
}

/// A daemon's refusal, as an error that is safe to print.
pub fn explain(status: tonic::Status) -> anyhow::Error {
    // A mistake in the configuration is shown on several lines.
    anyhow::anyhow!(Vec::from_iter(ferricl_net::connect::describe(&status).lines().map(printable)).join("\n"))
}
