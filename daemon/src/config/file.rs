//! The configuration file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use ferricl_proto::v1::Limits;
use serde::Deserialize;
use toml::de::DeTable;

use super::limits::{self, LimitOptions, StoredLimits, UnixLimits};
use super::values::{AnnouncedName, HostAndPort, Number, PeerAddress, Size, Time};
use crate::agents::choice::{AgentName, ConfigText};

const MOST_BYTES: u64 = 1 << 20;
pub const MOST_SHARES: u32 = 128;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "version")]
    _version: Option<Number<1, 1>>,
    pub agents: Vec<AgentName>,
    pub listen: Option<HostAndPort>,
    pub insecure: bool,
    pub announce: bool,
    pub announce_as: Option<AnnouncedName>,
    pub shares: Number<0, MOST_SHARES>,
    pub metrics: Option<HostAndPort>,
    pub metrics_users: bool,
    pub runtime_dir: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub memory: Option<Size>,
    pub drain_timeout: Option<Time>,
    pub resume_grace: Option<Time>,
    pub peers: Vec<PeerAddress>,
    pub tls: Option<TlsFiles>,
    pub cache: Cache,
    limits: LimitOptions,
    pub unix_users: UnixLimits,
    #[serde(skip)]
    pub for_agents: ConfigText,
}

/// Two PEM files.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    pub size: Option<Size>,
    pub uploads: Option<Size>,
    pub keep_uploads: Option<bool>,
}

impl Config {
    /// A relative path in the file starts from the file's directory.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut text = String::new();
            File::open(path)?.take(MOST_BYTES + 1).read_to_string(&mut text)?;
            ensure!(text.len() as u64 <= MOST_BYTES, "it is larger than 1 MiB");
            let (config, tables) = Self::parse(&text).map_err(|mut error| {
                error.set_input(Some(&text));
                anyhow!("{}", error.to_string().trim_end())
            })?;
            Ok(Self { for_agents: ConfigText { path: std::path::absolute(path)?, text, tables }, ..config })
        };
        let mut config = read().with_context(|| format!("cannot use the configuration in {}", path.display()))?;
        let dir = config.for_agents.path.with_file_name("");
        let Self { runtime_dir, state_dir, tls, .. } = &mut config;
        let optional = [runtime_dir, state_dir].into_iter().flatten();
        for path in optional.chain(tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key])) {
            *path = dir.join(&path);
        }
        Ok(config)
    }

    /// Also returns the agents that have a table, which only they read, and each table's line.
    fn parse(text: &str) -> Result<(Self, BTreeMap<AgentName, usize>), toml::de::Error> {
        let mut document = DeTable::parse(text)?;
        let line_at = |offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let keys = document.get_ref().keys();
        let mut tables: BTreeMap<AgentName, _> =
            keys.filter_map(|key| Some((key.get_ref().parse().ok()?, line_at(key.span().start)))).collect();
        tables.retain(|name, _| document.get_mut().remove(name.to_string().as_str()).is_some());
        Ok((Self::deserialize(toml::de::Deserializer::from(document))?, tables))
    }

    /// The limits of a token that has none of its own.
    pub fn limits(&self) -> Limits {
        StoredLimits::from(&self.limits).over(&limits::built_in())
    }
}
