//! Decides which sessions to pause, so that users share the cores equally, and so do the sessions of each user.
//!
//! Linux shares cores among threads, which would reward opening more sessions. So each user and each session has an
//! account of the processor time that it has had. Those that are behind run first. Once they can fill every core, those
//! that are ahead are paused.
//!
//! While the accounts stay level nothing is paused, with one exception. A thread that wakes must wait behind every
//! runnable thread, so while another user has a session that mostly sleeps, the busy sessions take turns.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

/// A lead of up to this much of every core's time is left to Linux.
const SLACK: Duration = Duration::from_millis(50);

/// The most that an idle or light user can save up.
const CREDIT: Duration = Duration::from_millis(400);

/// A session or build that wants the cores.
pub struct Claim<'a> {
    pub user: &'a str,
    pub session: &'a str,
    /// Its processor time since the last decision.
    pub used: Duration,
    /// How many cores it could use.
    pub demand: usize,
    /// It often sleeps.
    pub is_light: bool,
}

pub struct Shares {
    cores: u32,
    users: HashMap<String, Duration>,
    sessions: HashMap<String, Duration>,
}

impl Shares {
    pub fn new(cores: u32) -> Self {
        Self { cores, users: HashMap::new(), sessions: HashMap::new() }
    }

    /// For each claim, whether it is to be paused. A session with no claim is forgotten, and comes back with full
    /// credit. `idle` has the user of each such session.
    pub fn decide(&mut self, claims: &[Claim<'_>], idle: &[&str]) -> Vec<bool> {
        let (slack, credit) = (SLACK * self.cores, CREDIT * self.cores);
        let (old_users, old_sessions) = (std::mem::take(&mut self.users), std::mem::take(&mut self.sessions));
        // An account is how far its holder is above the floor, which lies `credit` below the leader.
        let mut leaders = HashMap::<&str, Duration>::new();
        for claim in claims {
            let before = |accounts: &HashMap<_, _>, name: &str| accounts.get(name).copied().unwrap_or_default();
            *self.users.entry(claim.user.into()).or_insert_with(|| before(&old_users, claim.user)) += claim.used;
            let account = before(&old_sessions, claim.session) + claim.used;
            self.sessions.insert(claim.session.into(), account);
            leaders.entry(claim.user).and_modify(|leader| *leader = account.max(*leader)).or_insert(account);
        }
        let rise = self.users.values().max().copied().unwrap_or_default().saturating_sub(credit);
        self.users.values_mut().for_each(|account| *account = account.saturating_sub(rise));
        for claim in claims {
            let rise = leaders[claim.user].saturating_sub(credit);
            self.sessions.entry(claim.session.into()).and_modify(|account| *account = account.saturating_sub(rise));
        }

        let rank = |claim: &Claim<'_>| (self.users[claim.user], self.sessions[claim.session]);
        let mut order: Vec<_> = (0..claims.len()).collect();
        order.sort_by_key(|&index| rank(&claims[index]));
        let (mut paused, mut wanted, mut laggards) = (vec![false; claims.len()], 0, HashMap::new());
        let last_user = self.users.values().min().copied().unwrap_or_default();
        let sleepers = claims.iter().filter(|claim| claim.is_light).map(|claim| claim.user);
        let light: HashSet<_> = sleepers.chain(idle.iter().copied()).collect();
        for index in order {
            let (claim, (user, session)) = (&claims[index], rank(&claims[index]));
            let is_ahead = user > last_user + slack || session > *laggards.entry(claim.user).or_insert(session) + slack;
            let crowds = !claim.is_light && light.iter().any(|&other| other != claim.user);
            paused[index] = (is_ahead || crowds) && wanted >= self.cores as usize;
            wanted += claim.demand;
        }
        paused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(50);

    /// Each session's percentage of `cores` over a minute, when Linux shares them among the threads that may run.
    fn simulate(cores: u32, sessions: &[(&str, u32)]) -> (Vec<u128>, usize) {
        let names: Vec<_> = (0..sessions.len()).map(|number| number.to_string()).collect();
        let (mut shares, mut paused) = (Shares::new(cores), vec![false; sessions.len()]);
        let (mut totals, mut pauses) = (vec![Duration::ZERO; sessions.len()], 0);
        for _ in 0..1200 {
            let running = |index: usize| if paused[index] { 0 } else { sessions[index].1 };
            let threads = (0..sessions.len()).map(running).sum::<u32>().max(cores);
            let claim = |index: usize| Claim {
                user: sessions[index].0,
                session: &names[index],
                used: TICK * cores * running(index) / threads,
                demand: sessions[index].1 as usize,
                is_light: sessions[index].1 == 0,
            };
            let claims: Vec<_> = (0..sessions.len()).map(claim).collect();
            totals.iter_mut().zip(&claims).for_each(|(total, claim)| *total += claim.used);
            paused = shares.decide(&claims, &[]);
            pauses += paused.iter().filter(|&&paused| paused).count();
        }
        (totals.iter().map(|total| (total.as_millis() / u128::from(cores) + 300) / 600).collect(), pauses)
    }

    #[test]
    fn more_sessions_gain_a_user_nothing() {
        let mut sessions = vec![("greedy", 4); 10];
        sessions.push(("modest", 4));
        assert_eq!(simulate(4, &sessions).0, [5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 50]);
    }

    #[test]
    fn more_threads_gain_a_session_nothing() {
        assert_eq!(simulate(2, &[("a", 32), ("a", 2)]).0, [50, 50]);
    }

    #[test]
    fn equals_are_never_paused() {
        assert_eq!(simulate(2, &[("a", 2), ("b", 2), ("c", 2), ("d", 2)]), (vec![25; 4], 0));
    }

    #[test]
    fn beside_a_light_user_only_enough_sessions_run_to_fill_the_cores() {
        let mut sessions = vec![("heavy", 2); 16];
        sessions.push(("light", 0));
        let (shares, pauses) = simulate(2, &sessions);
        assert_eq!((&shares[..16], pauses), (&[6; 16][..], 15 * 1200));
    }

    #[test]
    fn cores_that_one_user_cannot_use_go_to_another() {
        let (shares, _) = simulate(16, &[("light", 1), ("heavy", 16), ("heavy", 16), ("heavy", 16)]);
        assert_eq!(shares, [6, 31, 31, 31]);
    }
}
