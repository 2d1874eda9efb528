//! The servers that `ferricl connect` has saved, which are used when `FERRICL_SERVERS` is unset.

use std::path::PathBuf;
use std::{env, fs};

use crate::address::{Address, unwrapped};

/// The first line is this and the format's version. An address follows on each line.
const HEADING: &str = "# ferricl servers ";
const VERSION: &str = "1";

/// `$XDG_CONFIG_HOME/ferricl/servers`.
pub fn path() -> Option<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".config")))?.join("ferricl/servers"))
}

/// The file's lines, without its heading. People edit it, so comments and mistakes are kept as they are.
#[derive(Default)]
pub struct Saved {
    path: PathBuf,
    /// Each with its number.
    lines: Vec<(usize, String)>,
}

impl Saved {
    /// Empty if none are saved. An error is a sentence that names the file.
    pub fn read() -> Result<Self, String> {
        let Some(path) = path() else { return Ok(Self::default()) };
        let lines = match fs::read(&path) {
            Ok(bytes) => split(&String::from_utf8_lossy(&bytes)),
            // A service often runs with the HOME of another user.
            Err(_) if !path.exists() => Ok(Vec::new()),
            Err(error) => Err(error.to_string()),
        };
        let lines = lines.map_err(|problem| format!("cannot use {}: {problem}", path.display()))?;
        Ok(Self { path, lines })
    }

    /// Each address, or a sentence about the line that is not one.
    pub fn addresses(&self) -> impl Iterator<Item = Result<Address, String>> {
        self.lines.iter().filter_map(|(number, line)| {
            Some(entry(line)?.parse().map_err(|error| format!("{}, line {number}: {error}", self.path.display())))
        })
    }

    /// Removes the chosen addresses, and returns whether there were any.
    pub fn remove(&mut self, chosen: impl Fn(&Address) -> bool) -> bool {
        let is_chosen = |line: &str| entry(line).is_some_and(|text| text.parse().is_ok_and(|address| chosen(&address)));
        self.lines.extract_if(.., |(_, line)| is_chosen(line)).count() > 0
    }

    pub fn add(&mut self, address: &Address) {
        self.lines.push((self.lines.len() + 2, address.with_secret()));
    }

    /// The whole file, tokens included.
    pub fn text(&self) -> String {
        self.lines.iter().fold(format!("{HEADING}{VERSION}\n"), |text, (_, line)| text + line + "\n")
    }
}

/// A line's address, unless it is a comment.
fn entry(line: &str) -> Option<&str> {
    Some(unwrapped(line)).filter(|text| !text.starts_with('#'))
}

fn split(text: &str) -> Result<Vec<(usize, String)>, String> {
    let mut lines = Vec::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let words = Vec::from_iter(unwrapped(line).split_whitespace()).join(" ").to_lowercase();
        match words.strip_prefix(HEADING).filter(|version| version.parse::<u32>().is_ok()) {
            Some(VERSION) => {}
            Some(other) => return Err(format!("it has version {other}, and this ferricl reads {VERSION}")),
            None if words.is_empty() => {}
            None => lines.push((number, line.to_owned())),
        }
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Saved {
        Saved { path: "servers".into(), lines: split(text).unwrap() }
    }

    #[test]
    fn what_is_written_is_read_back_as_any_editor_saves_it() {
        let secure = format!("ferricl://secret@board:7070#sha256={}", "0f".repeat(32));
        let (addresses, mut saved) = ([secure.parse().unwrap(), "tcp://a:1".parse().unwrap()], Saved::default());
        addresses.iter().for_each(|address| saved.add(address));
        let text = saved.text();
        let headless = text.split_once('\n').unwrap().1.to_owned();
        for text in
            [text.replace('\n', "\r\n\r\n"), text.replace('\n', "\r"), format!("\u{feff}\n{text}"), headless, text]
        {
            assert_eq!(parse(&text).addresses().collect::<Result<Vec<_>, _>>().unwrap(), addresses, "{text:?}");
        }
    }

    #[test]
    fn another_version_is_refused() {
        assert!(split("# ferricl servers 2\ntcp://a:1").unwrap_err().contains("version 2"));
    }

    #[test]
    fn a_bad_line_is_named_and_kept_and_spoils_no_other() {
        let mut saved = parse("# ferricl servers 1\n\nboard\n# The bench\ntcp://a:1\n");
        let [Err(mistake), Ok(_)] = &Vec::from_iter(saved.addresses())[..] else { panic!("one line is an address") };
        assert!(mistake.starts_with("servers, line 3"), "{mistake}");
        assert!(saved.remove(|_| true));
        assert_eq!(saved.text(), "# ferricl servers 1\nboard\n# The bench\n");
    }
}
