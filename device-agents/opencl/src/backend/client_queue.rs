//! One of the client's queues. If it is out of order, it has several of the driver's, so that its commands overlap.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use ferricl_core::{Failure, Submission};
use ferricl_proto::v1::CreateQueue;

use super::queue::{DriverQueue, Position};
use crate::driver::Context;

/// The most of the driver's queues that one out-of-order queue has.
const MOST_QUEUES: usize = 8;

pub type Command = Submission<ClientQueue>;

/// Each command has a clone, which leads to the driver's queue that the command is in.
#[derive(Clone)]
pub struct ClientQueue {
    first: Rc<DriverQueue>,
    chosen: OnceCell<Rc<DriverQueue>>,
    out_of_order: Option<Rc<OutOfOrder>>,
}

struct OutOfOrder {
    context: Context,
    profiling: bool,
    /// Each with the last barrier that it has waited for.
    queues: RefCell<Vec<(Rc<DriverQueue>, u64)>>,
    /// The event of the last command that every later one waits for.
    barrier: Cell<u64>,
}

impl Deref for ClientQueue {
    type Target = Rc<DriverQueue>;

    fn deref(&self) -> &Rc<DriverQueue> {
        self.chosen.get().unwrap_or(&self.first)
    }
}

impl ClientQueue {
    pub fn new(context: Context, &CreateQueue { profiling, out_of_order, .. }: &CreateQueue) -> Result<Self, Failure> {
        let first = DriverQueue::new(context, profiling)?;
        let several =
            || OutOfOrder { context, profiling, queues: vec![(Rc::clone(&first), 0)].into(), barrier: 0.into() };
        Ok(Self { out_of_order: out_of_order.then(several).map(Rc::new), first, chosen: OnceCell::new() })
    }

    /// Puts this clone's command in another queue of the driver's.
    pub fn divert(&self, queue: &Rc<DriverQueue>) {
        self.chosen.get_or_init(|| Rc::clone(queue));
    }
}

/// Chooses the driver's queue for a command. Returns what it must follow in the others, besides its wait list.
pub fn place(command: &Command, wait_for: &[u64]) -> Vec<Position> {
    let Some(group) = &command.queue.out_of_order else { return Vec::new() };
    let (queues, barrier) = (&mut *group.queues.borrow_mut(), group.barrier.get());
    // Behind a command that it must wait for anyway, it needs no event of the driver's.
    let is_awaited = |event: u64| command.after_all || event == barrier || wait_for.contains(&event);
    let free = (queues.iter().position(|(queue, _)| queue.last_command().is_some_and(is_awaited)))
        .or_else(|| queues.iter().position(|(queue, _)| queue.is_empty()));
    let index = free.unwrap_or_else(|| {
        if queues.len() < MOST_QUEUES {
            queues.extend(DriverQueue::new(group.context, group.profiling).map(|queue| (queue, 0)));
        }
        (0..queues.len()).min_by_key(|&index| queues[index].0.commands()).unwrap_or(0)
    });
    command.queue.divert(&queues[index].0);
    let newest = if command.before_all { command.event } else { barrier };
    group.barrier.set(newest);
    match std::mem::replace(&mut queues[index].1, newest) {
        _ if command.after_all => queues.iter().map(|(queue, _)| queue.end()).collect(),
        seen if seen == barrier => Vec::new(),
        _ => queues.iter().filter_map(|(queue, _)| queue.find(barrier)).collect(),
    }
}
