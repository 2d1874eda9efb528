//! No daemon runs on this system.

use std::io;
use std::time::Duration;

use ferricl_net::address::Address;

pub fn start_in_place_of(_default: &Address, _is_verbose: bool, _deadline: Duration) -> Option<io::Result<Address>> {
    None
}
