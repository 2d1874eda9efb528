//! `ferricl token`.

use std::str::FromStr;
use std::time::SystemTime;

use clap::{Args, Subcommand};
use ferricl_daemon::config::limits::{LimitOptions, StoredLimits};
use ferricl_daemon::config::values::Time;
use ferricl_proto::v1::{self, Trust};

use super::target::Target;

#[derive(Subcommand)]
pub enum Action {
    /// Make a token, and print the address that holds it
    Add {
        name: String,
        /// Let it manage the daemon too
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        location: Location,
        #[command(flatten)]
        terms: Terms,
    },
    /// List the tokens, with their limits and last use
    List,
    /// Change a token's limits or expiry, and keep its address and its sessions
    Update {
        name: String,
        #[command(flatten)]
        terms: Terms,
        /// Undo these options, as in memory,expires
        #[arg(long, value_name = "OPTION,...", value_delimiter = ',')]
        reset: Vec<String>,
    },
    /// Give a token a new secret, and print its new address
    Rotate {
        name: String,
        /// Let the old address work this much longer, as in 1day [default: its sessions end at once]
        #[arg(long, value_name = "TIME")]
        overlap: Option<Time>,
        #[command(flatten)]
        location: Location,
    },
    /// Delete a token, and end its sessions
    Revoke { name: String },
}

#[derive(Args)]
pub struct Location {
    /// The name or IP address by which its holder reaches the daemon, with the port if that differs
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Option<String>,
    /// How its holder verifies the daemon [default: by name, if this machine trusts the certificate for the host]
    #[arg(long, value_parser = ["name", "fingerprint"])]
    trust: Option<String>,
}

impl Location {
    fn host_and_trust(self) -> (String, i32) {
        let trust = self.trust.and_then(|name| Trust::from_str_name(&format!("TRUST_{}", name.to_uppercase())));
        (self.host.unwrap_or_default(), trust.unwrap_or_default().into())
    }
}

#[derive(Args)]
pub struct Terms {
    /// End it after a time such as 30days, or at a date in UTC such as 2031-01-31 or 2031-01-31T18:00:00Z
    #[arg(long, value_name = "WHEN")]
    expires: Option<Moment>,
    #[command(flatten)]
    limits: LimitOptions,
}

#[derive(Clone)]
struct Moment(SystemTime);

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let date = |time| humantime::parse_rfc3339_weak(&format!("{}{time}", text.trim())).ok();
        let later = || SystemTime::now().checked_add(text.parse::<Time>().ok()?.0);
        let moment = date("").or_else(|| date(" 00:00:00")).or_else(later);
        moment.map(Self).ok_or_else(|| "write a time such as 30days, or a date such as 2031-01-31".into())
    }
}

impl Terms {
    /// A token with no name, and only these terms.
    fn token(self) -> v1::Token {
        let limits = Some(StoredLimits::from(&self.limits).over(&v1::Limits::default()));
        v1::Token { limits, expire_time: self.expires.map(|moment| moment.0.into()), ..Default::default() }
    }
}

pub async fn run(target: &Target, action: Action) -> anyhow::Result<()> {
    let mut daemon = target.connect().await?;
    match action {
        Action::Add { name, admin, location, terms } => {
            let token = v1::Token { name: name.clone(), admin, ..terms.token() };
            let (expires, (host, trust)) = (token.expire_time.is_some(), location.host_and_trust());
            let answer = daemon.create_token(v1::CreateTokenRequest { token: Some(token), host, trust }).await;
            // A daemon that does not know the field would make a token that never expires.
            if expires && answer.iter().flat_map(|it| &it.get_ref().token).any(|made| made.expire_time.is_none()) {
                daemon.revoke_token(v1::RevokeTokenRequest { name }).await?;
                anyhow::bail!("the daemon is too old to make a token that expires");
            }
            target.print(answer)
        }
        Action::List => target.print(daemon.list_tokens(v1::ListTokensRequest {}).await),
        Action::Update { name, terms, reset } => {
            let v1::Token { limits, expire_time, .. } = terms.token();
            target.print(daemon.update_token(v1::UpdateTokenRequest { name, limits, expire_time, reset }).await)
        }
        Action::Rotate { name, overlap, location } => {
            let overlap = overlap.map(|time| time.0.try_into()).transpose()?;
            let (host, trust) = location.host_and_trust();
            target.print(daemon.rotate_token(v1::RotateTokenRequest { name, overlap, host, trust }).await)
        }
        Action::Revoke { name } => target.print(daemon.revoke_token(v1::RevokeTokenRequest { name }).await),
    }
}
