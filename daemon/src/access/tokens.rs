//! The tokens: `tokens/NAME.json` in the state directory, each with a hash of its secret.
//!
//! A secret is 192 random bits, so a plain SHA-256 is as good as a slow hash.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use ferricl_proto::tls::{Fingerprint, Secret};
use ferricl_proto::v1::{Limits, Token};
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::User;
use super::limits::Stored;
use crate::store;

const VERSION: u32 = 1;
const MOST_TOKENS: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    sha256: String,
    admin: bool,
    /// In seconds since 1970.
    created: u32,
    #[serde(flatten)]
    limits: Stored,
}

struct Entry {
    hash: Fingerprint,
    created: SystemTime,
    user: Arc<User>,
}

pub struct Tokens {
    dir: PathBuf,
    defaults: Limits,
    by_name: Mutex<BTreeMap<String, Entry>>,
}

impl Tokens {
    pub fn load(state_dir: &Path, defaults: Limits) -> anyhow::Result<Self> {
        let tokens = Self { dir: state_dir.join("tokens"), defaults, by_name: Mutex::default() };
        if !tokens.dir.is_dir() {
            return Ok(tokens);
        }
        for file in fs::read_dir(&tokens.dir).with_context(|| format!("cannot read {}", tokens.dir.display()))? {
            let path = file?.path();
            let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) else { continue };
            let read = || tokens.entry(name, serde_json::from_slice(&fs::read(&path)?)?);
            let entry = read().with_context(|| format!("cannot use the token in {}", path.display()))?;
            tokens.lock().insert(name.to_owned(), entry);
        }
        Ok(tokens)
    }

    /// Gives a new token, and the only copy of its secret.
    pub fn create(&self, Token { name, admin, limits, .. }: Token) -> Result<(Token, Secret), Status> {
        store::check_name(&name)?;
        let limits = Stored::try_from(limits.unwrap_or_default())?;
        let mut by_name = self.lock();
        if by_name.contains_key(&name) {
            return Err(Status::already_exists(format!("there is already a token named `{name}`: revoke it first")));
        }
        if by_name.len() >= MOST_TOKENS {
            return Err(Status::resource_exhausted(format!("the daemon has its {MOST_TOKENS} tokens")));
        }
        let secret = Secret::generate()?;
        let save = || {
            let sha256 = Fingerprint::of(secret.expose().as_bytes()).to_string();
            let created = SystemTime::UNIX_EPOCH.elapsed()?.as_secs().try_into()?;
            let record = Record { version: VERSION, sha256, admin, created, limits };
            store::write(&self.path(&name), &serde_json::to_vec_pretty(&record)?)?;
            self.entry(&name, record)
        };
        let entry = save().map_err(|error| Status::internal(format!("{error:#}")))?;
        Ok((by_name.entry(name).or_insert(entry).describe(), secret))
    }

    /// The token stops working even if its file cannot be removed.
    pub fn revoke(&self, name: &str) -> Result<(), Status> {
        let entry = self.lock().remove(name);
        let entry = entry.ok_or_else(|| Status::not_found(format!("there is no token named `{name:.100}`")))?;
        entry.user.revoked.send_replace(true);
        let path = self.path(name);
        fs::remove_file(&path).and_then(|()| File::open(&self.dir)?.sync_all()).map_err(|error| {
            Status::internal(format!("it is revoked only until a restart: cannot remove {}: {error}", path.display()))
        })
    }

    pub fn list(&self) -> Vec<Token> {
        self.lock().values().map(Entry::describe).collect()
    }

    /// The user whose secret is in a request's `authorization` header.
    pub fn identify(&self, headers: &http::HeaderMap) -> Result<Arc<User>, Status> {
        let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, secret)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(Status::unauthenticated("a token is needed, in the header `authorization: Bearer TOKEN`"));
        };
        // The time that it takes to compare hashes says nothing of a secret.
        let hash = Fingerprint::of(secret.trim().as_bytes());
        let user = self.lock().values().find(|entry| entry.hash == hash).map(|entry| Arc::clone(&entry.user));
        user.ok_or_else(|| Status::unauthenticated("the token is wrong, or has been revoked"))
    }

    fn entry(&self, name: &str, record: Record) -> anyhow::Result<Entry> {
        ensure!(record.version == VERSION, "it has version {}, and this daemon reads {VERSION}", record.version);
        let limits = record.limits.over(&self.defaults);
        Ok(Entry {
            hash: Fingerprint::parse(&record.sha256).context("`sha256` is not 64 hexadecimal digits")?,
            created: SystemTime::UNIX_EPOCH + Duration::from_secs(record.created.into()),
            user: User::new(name.to_owned(), record.admin, limits),
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.json"))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.by_name.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    fn describe(&self) -> Token {
        let User { name, is_admin, limits, .. } = &*self.user;
        Token {
            name: name.clone(),
            admin: *is_admin,
            limits: Some(limits.clone()),
            create_time: Some(self.created.into()),
        }
    }
}
