//! The gRPC services, and the layers that a request passes on its way to them. Start at `router`.

pub(crate) mod admin;
pub(crate) mod compute;
mod handler;
pub mod health;
pub(crate) mod layers;
pub(crate) mod parcels;
pub(crate) mod router;
