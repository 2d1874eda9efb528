//! What `ferricl run --stats` prints: the sum of what each of the command's processes has counted.

use std::cmp::Reverse;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use ferricl_proto::stats::{Stats, Tallies, Tally};
use prost::Message;

use crate::table::{printable, size};

/// How many causes of round trips are named.
const MOST_CAUSES: usize = 5;

pub fn read(directory: &Path) -> io::Result<Stats> {
    let mut total = Stats::default();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        // A file with an extension is still being written.
        if path.extension().is_none() {
            total.add(Stats::decode(&*fs::read(path)?)?);
        }
    }
    Ok(total)
}

pub fn describe(stats: &Stats, elapsed: Duration) -> String {
    let Stats { kernels, builds, asked, unasked, written, read, sent, received } = stats;
    let mut calls = asked.clone();
    unasked.iter().filter(|(_, it)| it.nanoseconds > 0).for_each(|(name, it)| it.add_to(&mut calls, name));
    let mut causes = Vec::from_iter(unasked);
    causes.sort_by_key(|(_, tally)| Reverse(tally.count));
    let causes =
        causes.iter().take(MOST_CAUSES).map(|(name, it)| format!("\n{:16}{} {}", "", it.count, printable(name)));
    let most_in = longest(kernels).map(|kernel| format!("; most in {kernel}"));
    let bytes = |moved, sent| format!("{} of transfers; {} on the connection", size(moved), size(sent));
    let rows = [
        ("kernels", total(kernels) + &most_in.unwrap_or_default()),
        ("builds", total(builds)),
        ("to devices", bytes(*written, *sent)),
        ("from devices", bytes(*read, *received)),
        ("waits", format!("{}: round trips that the program asked for", total(asked))),
        ("other trips", total(unasked) + &causes.collect::<String>()),
        ("waited most", longest(&calls).unwrap_or_else(|| "no call waited".into())),
    ];
    let rows: String = rows.iter().map(|(name, text)| format!("\n  {name:14}{text}")).collect();
    format!("ferricl: the command ran for {:.3} s{rows}", elapsed.as_secs_f64())
}

fn show(tally: Tally) -> String {
    format!("{} in {:.3} s", tally.count, Duration::from_nanos(tally.nanoseconds).as_secs_f64())
}

fn total(tallies: &Tallies) -> String {
    show(tallies.values().fold(Tally::default(), Tally::plus))
}

fn longest(tallies: &Tallies) -> Option<String> {
    let (name, tally) = tallies.iter().max_by_key(|(_, tally)| tally.nanoseconds)?;
    Some(format!("{:.100}, {}", printable(name), show(*tally)))
}
