//! The tokens on disk, in the state directory.
//!
//! | Path | Holds |
//! | --- | --- |
//! | `tokens/NAME.json` | a hash of the token's secret, and its limits |
//! | `revoked/HASH` | nothing: it marks a secret as dead, so that no copy of its file brings it back |
//! | `last-use.json` | when each token was last shown |
//!
//! A secret is 192 random bits, so a plain SHA-256 is as good as a slow hash.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use ferricl_net::tls::Fingerprint;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::limits::StoredLimits;
use crate::host::files;

/// A token that expires has the second version, so that a daemon which knows nothing of expiry refuses it.
const VERSIONS: [u32; 2] = [1, 2];

/// Times are in seconds since 1970.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// The token's name when the file was written. A copy of the file has another.
    #[serde(default)]
    pub name: String,
    pub sha256: Hash,
    pub admin: bool,
    pub created: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Previous>,
    #[serde(flatten)]
    pub limits: StoredLimits,
}

/// The secret before the last rotation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Previous {
    pub sha256: Hash,
    pub expires: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Hash(Fingerprint);

impl Hash {
    pub fn of(secret: &str) -> Self {
        Self(Fingerprint::of(secret.as_bytes()))
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hash = Fingerprint::parse(&String::deserialize(deserializer)?);
        hash.map(Self).ok_or_else(|| D::Error::custom("`sha256` is not 64 hexadecimal digits"))
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    contents: T,
}

#[derive(Serialize, Deserialize)]
struct Uses {
    tokens: BTreeMap<String, u32>,
}

#[derive(Default)]
pub struct Listing {
    /// By name. No two have one secret.
    pub records: BTreeMap<String, Record>,
    /// The names of the files that could not be read.
    pub damaged: Vec<String>,
    /// A sentence for each file that is no token.
    pub ignored: Vec<String>,
}

#[derive(Clone)]
pub struct Files {
    pub state_dir: PathBuf,
}

impl Files {
    /// One bad file spoils no other.
    pub fn list(&self) -> anyhow::Result<Listing> {
        let (dir, mut listing, mut found) = (self.state_dir.join("tokens"), Listing::default(), Vec::new());
        let unreadable = || format!("cannot read {}", dir.display());
        let files = match fs::read_dir(&dir) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(listing);
            }
            files => files.with_context(unreadable)?,
        };
        for file in files {
            let path = file.with_context(unreadable)?.path();
            let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) else { continue };
            match self.read(name) {
                Ok(record) if !record.name.is_empty() && record.name != name => {
                    listing.ignored.push(format!("{path:?} is a copy of the token `{}`", record.name.escape_debug()));
                }
                Ok(record) => {
                    let written = fs::metadata(&path).map_or(i64::MAX, |file| file.mtime());
                    found.push(((record.name != name, written, name.len(), name.to_owned()), record));
                }
                Err(error) => {
                    listing.damaged.push(name.into());
                    listing.ignored.push(format!("{path:?} is not a token: {error:#}"));
                }
            }
        }
        // A file of version 1 may lack its `name`. Of two such files with one secret, the copy is the one whose name
        // contains the other's, or else the newer one.
        found.sort_by(|(one, _), (other, _)| one.cmp(other));
        let named: Vec<_> = found.iter().map(|((.., name), record)| (record.sha256, name.clone())).collect();
        found.sort_by_cached_key(|((is_unnamed, .., name), record)| {
            *is_unnamed
                && named.iter().any(|(hash, other)| *hash == record.sha256 && other != name && name.contains(other))
        });
        let mut owners = HashMap::new();
        for ((.., name), record) in found {
            let (path, owner) = (self.path(&name), owners.entry(record.sha256).or_insert_with(|| name.clone()));
            if self.marker(record.sha256).try_exists().context("cannot tell which tokens are revoked")? {
                listing.ignored.push(format!("{path:?} holds a secret that has been revoked"));
            } else if *owner != name {
                listing.ignored.push(format!("{path:?} is a copy of the token `{owner}`"));
            } else {
                listing.records.insert(name.clone(), Record { name, ..record });
            }
        }
        listing.ignored.sort();
        Ok(listing)
    }

    fn read(&self, name: &str) -> anyhow::Result<Record> {
        files::check_name(name).map_err(|refusal| anyhow!("{}", refusal.message()))?;
        let text = files::read(&self.path(name))?;
        let Versioned { version, contents: () } = serde_json::from_slice(&text)?;
        ensure!(VERSIONS.contains(&version), "it has version {version}, and this daemon reads {VERSIONS:?}");
        Ok(serde_json::from_slice(&text)?)
    }

    /// Fails if a file has its name, even one that is no token.
    pub fn create(&self, record: &Record) -> anyhow::Result<()> {
        files::create(&self.path(&record.name), &encode(record)?)
    }

    pub fn replace(&self, record: &Record) -> anyhow::Result<()> {
        files::write(&self.path(&record.name), &encode(record)?)
    }

    pub fn mark_revoked(&self, hash: Hash) -> anyhow::Result<()> {
        files::write(&self.marker(hash), b"")
    }

    pub fn remove(&self, name: &str) -> anyhow::Result<()> {
        let path = self.path(name);
        let removed = fs::remove_file(&path).and_then(|()| File::open(self.state_dir.join("tokens"))?.sync_all());
        removed.with_context(|| format!("cannot remove {}", path.display()))
    }

    /// They are only shown to administrators, so a damaged file counts as an empty one.
    pub fn last_uses(&self) -> BTreeMap<String, u32> {
        let text = files::read(&self.uses_path()).unwrap_or_default();
        let uses = serde_json::from_slice::<Versioned<Uses>>(&text).ok().filter(|uses| uses.version == 1);
        uses.map(|uses| uses.contents.tokens).unwrap_or_default()
    }

    pub fn save_last_uses(&self, tokens: BTreeMap<String, u32>) -> anyhow::Result<()> {
        files::write(&self.uses_path(), &serde_json::to_vec(&Versioned { version: 1, contents: Uses { tokens } })?)
    }

    fn uses_path(&self) -> PathBuf {
        self.state_dir.join("last-use.json")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.state_dir.join(format!("tokens/{name}.json"))
    }

    fn marker(&self, Hash(hash): Hash) -> PathBuf {
        self.state_dir.join(format!("revoked/{hash}"))
    }
}

fn encode(record: &Record) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec_pretty(&Versioned { version: VERSIONS[usize::from(record.expires.is_some())], contents: record })
}
