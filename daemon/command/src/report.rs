//! The lines that `ferricl doctor` prints.

use std::io::Write;

/// What is wrong, and how to fix it.
pub type Problem = (String, String);

pub fn problem(what: impl ToString, fix: impl Into<String>) -> Problem {
    (what.to_string(), fix.into())
}

#[derive(Default)]
pub struct Report {
    pub failed: bool,
}

impl Report {
    pub fn add(&mut self, check: &str, finding: Result<String, Problem>) {
        self.failed |= finding.is_err();
        match finding {
            Ok(what) => print("ok", check, &what),
            Err((what, fix)) => {
                print("FAIL", check, &what);
                print("", "fix", &fix);
            }
        }
    }
}

/// The text may come from a daemon or a driver, so it must not control the terminal.
pub fn print(verdict: &str, check: &str, text: &str) {
    drop(writeln!(std::io::stdout(), "{verdict:5} {check}: {}", text.replace(char::is_control, " ")));
}
