//! The tokens that a daemon accepts. Any change but a revocation is on disk before it takes effect.

mod files;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ferricl_net::tls::Secret;
use ferricl_proto::v1::{Limits, ListTokensResponse, Token, UpdateTokenRequest};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;

use self::files::{Files, Hash, Previous, Record};
use super::user::User;
use crate::config::limits::StoredLimits;
use crate::host::files::check_name;

const MOST_TOKENS: usize = 4096;

/// The least time between two writes of the tokens' last uses.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

struct Entry {
    record: Record,
    user: Arc<User>,
    last_use: Option<u32>,
}

#[derive(Default)]
struct State {
    defaults: Limits,
    by_name: BTreeMap<String, Entry>,
    ignored: Vec<String>,
    has_unsaved_uses: bool,
}

pub struct Tokens {
    files: Files,
    state: Mutex<State>,
    used: Notify,
}

impl Tokens {
    pub fn load(state_dir: &Path, defaults: Limits) -> anyhow::Result<Self> {
        let files = Files { state_dir: state_dir.into() };
        let tokens = Self { files, state: Mutex::default(), used: Notify::new() };
        tokens.reload(defaults)?;
        let uses = tokens.files.last_uses();
        for (name, entry) in &mut tokens.state.lock().by_name {
            entry.last_use = uses.get(name).copied().filter(|&time| time >= entry.record.created);
        }
        Ok(tokens)
    }

    /// Reads the files again. A token whose file has gone is revoked, and one whose file is damaged stays as it was.
    pub fn reload(&self, defaults: Limits) -> anyhow::Result<()> {
        let (mut listing, state) = (self.files.list()?, &mut *self.state.lock());
        listing.ignored.iter().for_each(|reason| tracing::warn!("ignoring a file: {reason}"));
        for (name, mut entry) in std::mem::take(&mut state.by_name) {
            let (old, new) = (&entry.record, listing.records.get(&name));
            let is_same =
                |new: &&Record| new.admin == old.admin && (new.sha256 == old.sha256 || new.accepts(old.sha256));
            match new.filter(is_same).or(listing.damaged.contains(&name).then_some(old)).cloned() {
                Some(record) => {
                    listing.records.retain(|other, its| *other != name && its.sha256 != record.sha256);
                    entry.apply(record, &defaults);
                    state.by_name.insert(name, entry);
                }
                None => entry.user.revoke(),
            }
        }
        state.by_name.extend(listing.records.into_iter().map(|(name, record)| (name, Entry::new(record, &defaults))));
        (state.defaults, state.ignored) = (defaults, listing.ignored);
        Ok(())
    }

    /// Returns the new token, and the only copy of its secret.
    pub fn create(&self, Token { name, admin, limits, expire_time, .. }: Token) -> Result<(Token, Secret), Status> {
        check_name(&name)?;
        let (limits, expires) =
            (StoredLimits::try_from(limits.unwrap_or_default())?, expire_time.map(seconds).transpose()?);
        if expires.is_some_and(|expires| expires <= now()) {
            return Err(Status::invalid_argument("the time at which it would expire has passed"));
        }
        let state = &mut *self.state.lock();
        if state.by_name.contains_key(&name) {
            return Err(Status::already_exists(format!(
                "there is already a token named `{name}`: rotate or revoke it"
            )));
        }
        if state.by_name.len() >= MOST_TOKENS {
            return Err(Status::resource_exhausted(format!("the daemon has its {MOST_TOKENS} tokens")));
        }
        let secret = Secret::generate()?;
        let sha256 = Hash::of(secret.expose());
        let record = Record { name: name.clone(), sha256, admin, created: now(), expires, previous: None, limits };
        self.files.create(&record).map_err(internal)?;
        Ok((state.by_name.entry(name).or_insert(Entry::new(record, &state.defaults)).describe(), secret))
    }

    pub fn update(&self, request: UpdateTokenRequest) -> Result<Token, Status> {
        let State { defaults, by_name, .. } = &mut *self.state.lock();
        let entry = by_name.get_mut(&request.name).ok_or_else(|| not_found(&request.name))?;
        let (mut record, mut own) = (entry.record.clone(), entry.record.limits.clone().over(&Limits::default()));
        for field in &request.reset {
            match field.replace('-', "_").as_str() {
                "device" | "devices" => own.devices.clear(),
                "sessions" => own.sessions = 0,
                "builds" => own.builds = 0,
                "memory" | "memory_bytes" => own.memory_bytes = 0,
                "objects" => own.objects = 0,
                "queued_commands" => own.queued_commands = 0,
                "kernel_time" => own.kernel_time = None,
                "build_time" => own.build_time = None,
                "build_memory" | "build_memory_bytes" => own.build_memory_bytes = 0,
                "own_code" => own.own_code.clear(),
                "expires" | "expire_time" => record.expires = None,
                _ => {
                    let reason = format!("`{field:.100}` is neither a limit, such as `memory`, nor `expires`");
                    return Err(Status::invalid_argument(reason));
                }
            }
        }
        record.limits = StoredLimits::try_from(request.limits.unwrap_or_default())?.over(&own).try_into()?;
        record.expires = request.expire_time.map(seconds).transpose()?.or(record.expires);
        self.files.replace(&record).map_err(internal)?;
        entry.apply(record, defaults);
        Ok(entry.describe())
    }

    /// Gives a token a new secret. The old one works for `overlap` more. With no overlap, its sessions end.
    pub fn rotate(&self, name: &str, overlap: Duration) -> Result<(Token, Secret), Status> {
        let State { defaults, by_name, .. } = &mut *self.state.lock();
        let (entry, secret) = (by_name.get_mut(name).ok_or_else(|| not_found(name))?, Secret::generate()?);
        let (old, end) = (entry.record.sha256, seconds(SystemTime::now().checked_add(overlap).ok_or_else(too_late)?)?);
        let previous = (!overlap.is_zero()).then_some(Previous { sha256: old, expires: end.saturating_add(1) });
        let record = Record { sha256: Hash::of(secret.expose()), previous, ..entry.record.clone() };
        self.files.replace(&record).map_err(internal)?;
        if let Err(error) = self.files.mark_revoked(old) {
            tracing::warn!("a copy of the old file of the token `{name}` would still work: {error:#}");
        }
        if overlap.is_zero() {
            entry.user.revoke();
            *entry = Entry { last_use: entry.last_use, ..Entry::new(record, defaults) };
        } else {
            entry.apply(record, defaults);
        }
        Ok((entry.describe(), secret))
    }

    /// The token stops working even if that cannot be recorded.
    pub fn revoke(&self, name: &str) -> Result<(), Status> {
        let entry = self.state.lock().by_name.remove(name).ok_or_else(|| not_found(name))?;
        entry.user.revoke();
        let (removed, marked) = (self.files.remove(name), self.files.mark_revoked(entry.record.sha256));
        // The marker alone revokes it. Its file may be on a read-only mount.
        if let Err(error) = removed {
            tracing::info!("{error:#}");
        }
        marked.map_err(|error| {
            internal(error.context("it is revoked, but a file of it would bring it back at a restart"))
        })
    }

    pub fn list(&self) -> ListTokensResponse {
        let state = self.state.lock();
        let tokens = state.by_name.values().map(Entry::describe).collect();
        ListTokensResponse { tokens, ignored_files: state.ignored.clone() }
    }

    /// The user whose secret is in a request's `authorization` header.
    pub fn identify(&self, headers: &http::HeaderMap) -> Result<Arc<User>, Status> {
        let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, secret)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(Status::unauthenticated("a token is needed, in the header `authorization: Bearer TOKEN`"));
        };
        // The time that it takes to compare hashes says nothing of a secret.
        let (hash, state) = (Hash::of(secret.trim()), &mut *self.state.lock());
        let entry = state.by_name.values_mut().find(|entry| entry.record.accepts(hash));
        let entry = entry.ok_or_else(|| Status::unauthenticated("the token is wrong, or has been revoked"))?;
        entry.user.check_valid()?;
        entry.last_use = Some(now());
        state.has_unsaved_uses = true;
        self.used.notify_one();
        Ok(Arc::clone(&entry.user))
    }

    /// Saves the last uses as they change, until it is dropped.
    pub async fn keep_uses(&self) -> Infallible {
        loop {
            self.used.notified().await;
            tokio::time::sleep(SAVE_INTERVAL).await;
            self.save_uses().await;
        }
    }

    pub async fn save_uses(&self) {
        let uses = {
            let state = &mut *self.state.lock();
            if !std::mem::take(&mut state.has_unsaved_uses) {
                return;
            }
            state.by_name.iter().filter_map(|(name, entry)| Some((name.clone(), entry.last_use?))).collect()
        };
        let files = self.files.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || files.save_last_uses(uses)).await {
            tracing::info!("{error:#}");
        }
    }
}

impl Record {
    fn accepts(&self, hash: Hash) -> bool {
        self.sha256 == hash || self.previous.as_ref().is_some_and(|old| old.sha256 == hash && now() < old.expires)
    }
}

impl Entry {
    fn new(record: Record, defaults: &Limits) -> Self {
        let user = User::new(record.name.clone(), record.admin, Limits::default());
        let mut entry = Self { record: record.clone(), user, last_use: None };
        entry.apply(record, defaults);
        entry
    }

    fn apply(&mut self, record: Record, defaults: &Limits) {
        self.user.set_limits(record.limits.clone().over(defaults));
        self.user.set_expiry(record.expires.map(time));
        self.record = record;
    }

    fn describe(&self) -> Token {
        let timestamp = |seconds| time(seconds).into();
        Token {
            name: self.record.name.clone(),
            admin: self.record.admin,
            limits: Some(self.user.limits()),
            create_time: Some(timestamp(self.record.created)),
            expire_time: self.record.expires.map(timestamp),
            last_use_time: self.last_use.map(timestamp),
        }
    }
}

fn time(seconds: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into())
}

fn seconds(time: impl TryInto<SystemTime>) -> Result<u32, Status> {
    let since = time.try_into().map_err(|_| too_late())?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_secs().try_into().map_err(|_| too_late())
}

fn now() -> u32 {
    seconds(SystemTime::now()).unwrap_or(u32::MAX)
}

fn too_late() -> Status {
    Status::invalid_argument("that time is after the year 2105")
}

fn not_found(name: &str) -> Status {
    Status::not_found(format!("there is no token named `{name:.100}`"))
}

fn internal(error: anyhow::Error) -> Status {
    Status::internal(format!("{error:#}"))
}
