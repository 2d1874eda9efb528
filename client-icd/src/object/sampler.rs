//! A sampler. It has no counterpart on a device: its settings travel with each launch.

use std::sync::Arc;

use ferricl_proto::v1;

use super::Context;
use super::handle::{Identity, object};

pub struct Sampler {
    identity: Identity,
    pub settings: v1::Sampler,
    pub properties: Vec<u64>,
    pub context: Arc<Context>,
}

object!(Sampler, "sampler", CL_INVALID_SAMPLER);

impl Sampler {
    pub fn new(context: Arc<Context>, settings: v1::Sampler, properties: Vec<u64>) -> Arc<Self> {
        Arc::new(Self { identity: Identity::default(), settings, properties, context })
    }
}
