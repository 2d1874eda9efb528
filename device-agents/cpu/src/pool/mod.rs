//! Threads that help the calling one with a task. They spin briefly between tasks, and then sleep.

mod helpers;
#[cfg(test)]
mod model;
mod sys;
#[cfg(test)]
mod tests;

pub use helpers::Pool;
