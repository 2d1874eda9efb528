//! The servers that `ferricl connect` has saved, which stand in for an unset `FERRICL_SERVERS`.

use std::path::PathBuf;
use std::{env, fs};

use crate::address::Address;

/// The first line, which holds the format's version. An address follows on each line.
const HEADING: &str = "# ferricl servers 1";

/// `$XDG_CONFIG_HOME/ferricl/servers`.
pub fn path() -> Option<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".config")))?.join("ferricl/servers"))
}

/// Empty if none are saved. An error is a sentence that names the file.
pub fn read() -> Result<Vec<Address>, String> {
    let Some(path) = path() else { return Ok(Vec::new()) };
    let parsed = match fs::read_to_string(&path) {
        Ok(text) => parse(&text),
        // A service often runs with the HOME of another user.
        Err(_) if !path.exists() => Ok(Vec::new()),
        Err(error) => Err(error.to_string()),
    };
    parsed.map_err(|problem| format!("cannot use {}: {problem}", path.display()))
}

pub fn format(addresses: &[Address]) -> String {
    addresses.iter().fold(format!("{HEADING}\n"), |text, address| text + &address.with_secret() + "\n")
}

fn parse(text: &str) -> Result<Vec<Address>, String> {
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    if lines.next().is_some_and(|(_, first)| first != HEADING) {
        return Err(format!("its first line is not `{HEADING}`"));
    }
    let entries = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    entries.map(|(number, line)| line.parse().map_err(|error| format!("line {number}: {error}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back() {
        let secure = format!("ferricl://secret@board:7070#sha256={}", "0f".repeat(32));
        let addresses = [secure.parse().unwrap(), "tcp://a:1".parse().unwrap()];
        assert_eq!(parse(&format(&addresses)).unwrap(), addresses);
        assert_eq!(parse(&format(&addresses).replace('\n', "\r\n\r\n")).unwrap(), addresses);
    }

    #[test]
    fn another_version_and_a_bad_line_are_named() {
        assert!(parse("# ferricl servers 2\ntcp://a:1").unwrap_err().contains("first line"));
        assert!(parse("# ferricl servers 1\n\nboard").unwrap_err().starts_with("line 3"));
    }
}
