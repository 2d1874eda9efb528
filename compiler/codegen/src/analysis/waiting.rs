//! Finds the loops in which a work-item may wait for another.
//!
//! A *poll* reads what another work-item may store meanwhile. A loop waits if whether it ends depends on a poll, and it
//! can go round without passing an exit that it will take by itself. These common loops do not wait:
//!
//! | Loop | Why it ends |
//! | --- | --- |
//! | `for (i = 0; i < n && !*found; i++) work(i);` | it counts |
//! | `do old = *p; while (atomic_cmpxchg(p, old, f(old)) != old);` | it fails only when another work-item succeeds |
//! | `while ((i = atomic_inc(next)) < n) work(i);` | it moves the counter itself |
//! | `while (atomic_cmpxchg(keys + slot, 0, key)) slot++;` | it looks somewhere else in each iteration |

use super::cycles::{Cycle, cycles};
use crate::cost;
use crate::ir::memory::{self, Change, Object, origin};
use crate::ir::primitive::Primitive;
use ferricl_llvm::{AtomicOperation, Block, Function, IntPredicate, Opcode, Value, reach};
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Waits {
    pub for_groups: bool,
    /// For each loop that spins, the instructions before which the other work-items should get a turn.
    pub spins: Vec<Value>,
}

/// Whether this is a fence, or an atomic or volatile access to memory that other work-items can reach.
pub fn signals(instruction: Value) -> bool {
    let is_shared = |address| !Object::of(address, false).is_private();
    match instruction.callee() {
        // A volatile structure is copied by a call.
        Some(callee) => {
            callee.intrinsic_name().is_some_and(|name| name == "memcpy")
                && instruction.operand(3) == Value::bool(true)
                && instruction.arguments()[..2].iter().copied().any(is_shared)
        }
        None => !memory::allows(Change::Drop, instruction) && address_of(instruction).is_none_or(is_shared),
    }
}

/// `signalling` are the functions whose calls may poll.
pub fn find(function: Function, signalling: &HashSet<Function>) -> Waits {
    let cycles = cycles(function);
    let headers = cycles.iter().map(|cycle| (cycle.header(), &cycle.latches[..])).collect();
    let releases = function.instructions().into_iter().filter(|&value| is_release(value));
    let released = releases.map(|release| address_of(release).and_then(origin)).collect();
    let mut waits = Waits::default();
    for cycle in &cycles {
        let body = cycle.blocks.iter().flat_map(|block| block.instructions()).collect();
        Loop { cycle, body, headers: &headers, released: &released, signalling }.judge(&mut waits);
    }
    waits
}

fn address_of(instruction: Value) -> Option<Value> {
    let updates = matches!(instruction.opcode(), Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg);
    if updates { Some(instruction.operand(0)) } else { instruction.accessed_address() }
}

fn is_exchange(value: Value) -> bool {
    value.is(Opcode::LLVMAtomicCmpXchg)
        || value.is(Opcode::LLVMAtomicRMW) && value.atomic_operation() == AtomicOperation::LLVMAtomicRMWBinOpXchg
}

/// Whether this is how a lock is given up.
fn is_release(value: Value) -> bool {
    (value.is(Opcode::LLVMStore) || is_exchange(value) && !value.is_used()) && signals(value)
}

/// Whether this moves a counter, and so does not find the same value in each iteration.
fn is_count(value: Value) -> bool {
    use AtomicOperation::{LLVMAtomicRMWBinOpAdd as Add, LLVMAtomicRMWBinOpSub as Sub};
    value.is(Opcode::LLVMAtomicRMW)
        && matches!(value.atomic_operation(), Add | Sub)
        && value.operand(1).as_int() != Some(0)
}

/// Whether a count is tested as a lock's is, for whether any other work-item was there before.
fn asks_if_first(count: Value) -> bool {
    let rises =
        count.atomic_operation() == AtomicOperation::LLVMAtomicRMWBinOpAdd && count.operand(1).as_int() > Some(0);
    count.users().into_iter().filter(|user| user.is(Opcode::LLVMICmp)).any(|test| {
        let is_equality = matches!(test.int_predicate(), IntPredicate::LLVMIntEQ | IntPredicate::LLVMIntNE);
        (rises || is_equality) && matches!(test.operand(1).as_int(), Some(0 | 1))
    })
}

/// Whether a value is computed from the work-item's local id.
fn is_items_own(value: Value) -> bool {
    let sources = reach([value], |value| if value.is_instruction() { value.operands() } else { Vec::new() });
    let mut callees = sources.filter(|value| value.is_instruction()).take(cost::SEARCH_LIMIT).map(Primitive::called_by);
    callees.any(|callee| matches!(callee, Some(Primitive::LocalId(_))))
}

fn without_casts(mut value: Value) -> Value {
    while value.is(Opcode::LLVMBitCast) || value.is(Opcode::LLVMFreeze) {
        value = value.operand(0);
    }
    value
}

/// The compare-and-exchange of whose result this is a member: 0 for the old value, and 1 for whether it succeeded.
fn exchange_of(value: Value, member: usize) -> Option<Value> {
    let is_member = value.is(Opcode::LLVMExtractValue) && value.member_path() == [member];
    is_member.then(|| value.operand(0)).filter(|whole| whole.is(Opcode::LLVMAtomicCmpXchg))
}

struct Loop<'a> {
    cycle: &'a Cycle,
    body: Vec<Value>,
    /// The latches of each of the function's loops.
    headers: &'a HashMap<Block, &'a [Block]>,
    /// The buffers in which the function may give up a lock.
    released: &'a HashSet<Option<Value>>,
    signalling: &'a HashSet<Function>,
}

/// What depends on the polls.
#[derive(Default)]
struct Dependents {
    values: HashSet<Value>,
    /// Whether these run does.
    blocks: HashSet<Block>,
}

impl Loop<'_> {
    fn judge(&self, waits: &mut Waits) {
        if !self.body.iter().any(|&value| signals(value) || self.calls_signalling(value)) {
            return;
        }
        let (is_tight, polls) = (self.is_tight(), self.polls());
        let dependents = self.dependents(&polls);
        let changing = self.derived_from(self.cycle.header().phis());
        // Unlike a flag that ends a search, a lock or a neighbour's flag is what the loop is there for.
        let is_awaited = |&poll: &Value| {
            address_of(poll)
                .is_some_and(|address| !changing.contains(&address) && (is_exchange(poll) || is_items_own(address)))
        };
        let awaiting: HashSet<Block> = polls.iter().copied().filter(is_awaited).map(Value::block).collect();
        // A limit on the number of attempts ends a wait, but with the wrong outcome.
        let may_count = !is_tight && !self.cycle.always_passes(|block| awaiting.contains(&block));
        let counts = |value: Value| may_count && changing.contains(&value) && !dependents.values.contains(&value);
        let ends_by_itself = |block: Block| {
            self.exit_conditions(block).into_iter().any(|condition| {
                self.is_retry(condition)
                    || counts(condition)
                    || condition.is(Opcode::LLVMICmp) && condition.operands().into_iter().any(counts)
            })
        };
        if polls.is_empty() || self.cycle.always_passes(ends_by_itself) {
            return;
        }

        let has_barrier = |block: Block| {
            block.instructions().into_iter().any(|call| Primitive::called_by(call) == Some(Primitive::Barrier))
        };
        let depends = |&block: &Block| {
            block.successors().into_iter().any(|next| !self.cycle.contains(next))
                && (dependents.values.contains(&block.terminator()) || dependents.blocks.contains(&block))
        };
        if self.cycle.always_passes(|block| has_barrier(block) || ends_by_itself(block)) {
            // One work-item may poll for its whole group, and tell the others through local memory.
            let is_local =
                |&poll: &Value| address_of(poll).is_some_and(|address| Object::of(address, false).is_local());
            waits.for_groups |= !polls.iter().all(is_local);
        } else if self.cycle.blocks.iter().any(depends) {
            waits.for_groups = true;
            // Just before it polls, a work-item holds the least that others may need: a semaphore has its count back.
            match polls.first().filter(|poll| self.cycle.always_passes(|block| block == poll.block())) {
                Some(&poll) => waits.spins.push(poll),
                None => waits.spins.extend(self.cycle.latches.iter().map(|latch| latch.terminator())),
            }
        }
    }

    fn calls_signalling(&self, value: Value) -> bool {
        value.callee().is_some_and(|callee| self.signalling.contains(&callee) || signals(value))
    }

    fn is_tight(&self) -> bool {
        let works = |&value: &Value| match value.opcode() {
            Opcode::LLVMLoad => !signals(value),
            Opcode::LLVMStore => true,
            Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg => !value.is_used(),
            _ => value.callee().is_some_and(|callee| !callee.is_declaration()),
        };
        self.body.len() <= cost::POLLING_LOOP_INSTRUCTIONS && !self.body.iter().any(works)
    }

    fn polls(&self) -> Vec<Value> {
        let advancing = self.cycle.header().phis().into_iter().filter(|&phi| self.always_changes(phi));
        let (moving, is_tight) = (self.derived_from(advancing.collect()), self.is_tight());
        let has_fence = self.body.iter().any(|&value| value.is(Opcode::LLVMFence) || self.calls_signalling(value));
        let mut updates = HashMap::<_, usize>::new();
        for update in self.body.iter().filter(|value| value.is(Opcode::LLVMAtomicRMW)) {
            *updates.entry(update.operand(0)).or_default() += 1;
        }
        let is_poll = |&value: &Value| {
            let Some(address) = address_of(value).filter(|_| value.is_used()) else {
                return self.calls_signalling(value);
            };
            if moving.contains(&address) {
                // Such a loop may still go round a pool of locks, or of flags.
                let scans = is_tight && !self.derived_from(vec![value]).contains(&address);
                return signals(value)
                    && !is_count(value)
                    && (is_exchange(value) || scans)
                    && self.released.contains(&origin(address));
            }
            if is_count(value) {
                // A semaphore takes its count back.
                return is_tight || updates[&address] > 1 || asks_if_first(value);
            }
            signals(value) || has_fence && !Object::of(address, false).is_private()
        };
        self.body.iter().copied().filter(is_poll).collect()
    }

    /// Whether no iteration leaves one of the header's phis as it was.
    fn always_changes(&self, phi: Value) -> bool {
        let from_latches = phi.incoming().into_iter().filter(|(_, from)| self.cycle.latches.contains(from));
        let (mut seen, mut unvisited) = (HashSet::new(), Vec::from_iter(from_latches.map(|(value, _)| value)));
        let may_be_zero = |step: Value| {
            step.is(Opcode::LLVMSelect)
                || step.is_instruction() && step.is_cast() && step.operand(0).is(Opcode::LLVMICmp)
        };
        while let Some(value) = unvisited.pop() {
            if value == phi {
                return false;
            }
            if self.cycle.defines(value) && seen.insert(value) {
                match value.opcode() {
                    Opcode::LLVMPHI | Opcode::LLVMSelect => unvisited.extend(value.operands()),
                    Opcode::LLVMAdd | Opcode::LLVMSub if value.operands().into_iter().any(may_be_zero) => {
                        unvisited.extend(value.operands());
                    }
                    _ => {}
                }
            }
        }
        true
    }

    /// These values, and those in the loop that are computed from them.
    fn derived_from(&self, roots: Vec<Value>) -> HashSet<Value> {
        let within = |values: Vec<Value>| values.into_iter().filter(|&value| self.cycle.defines(value));
        reach(within(roots), |value| within(value.users())).collect()
    }

    /// Follows the polls through operands, branches and memory.
    fn dependents(&self, polls: &[Value]) -> Dependents {
        let mut loads = HashMap::<_, Vec<_>>::new();
        for &load in self.body.iter().filter(|value| value.is(Opcode::LLVMLoad)) {
            loads.entry(origin(load.operand(0))).or_default().push(load);
        }
        let written = |value: Value| match value.opcode() {
            Opcode::LLVMStore => vec![value.operand(1)],
            Opcode::LLVMCall => value.arguments().into_iter().filter(|argument| argument.ty().is_pointer()).collect(),
            _ => Vec::new(),
        };
        let (mut found, mut unvisited, mut branches) = (Dependents::default(), polls.to_vec(), 0);
        while let Some(value) = unvisited.pop() {
            if !self.cycle.defines(value) || self.is_retry(value) || !found.values.insert(value) {
                continue;
            }
            unvisited.extend(value.users());
            unvisited.extend(written(value).into_iter().flat_map(|address| loads.remove(&origin(address))).flatten());
            if value == value.block().terminator() && branches <= cost::SEARCH_LIMIT {
                let (mut controlled, meeting) = self.cycle.controlled_by(value.block());
                branches += 1;
                if branches > cost::SEARCH_LIMIT {
                    controlled = self.cycle.blocks[1..].to_vec();
                }
                let goes_on = value.block().successors().into_iter().filter(|&next| self.cycle.contains(next));
                if goes_on.count() > 1 {
                    unvisited.extend(meeting.phis());
                }
                for block in controlled.into_iter().filter(|&block| found.blocks.insert(block)) {
                    let acts = |&value: &Value| value.is(Opcode::LLVMPHI) || !written(value).is_empty();
                    unvisited.extend(block.instructions().into_iter().filter(acts));
                }
            }
        }
        found
    }

    /// The conditions of which any one is enough to leave the loop from a block.
    fn exit_conditions(&self, block: Block) -> Vec<Value> {
        let (end, successors) = (block.terminator(), block.successors());
        let Some(side) = successors.iter().position(|&next| !self.cycle.contains(next)) else { return Vec::new() };
        let (either, decisive) = if side == 0 { (Opcode::LLVMOr, 1) } else { (Opcode::LLVMAnd, 2) };
        let (mut conditions, mut unvisited) = (Vec::new(), Vec::from_iter(end.condition()));
        while let Some(condition) = unvisited.pop().filter(|_| conditions.len() < cost::SEARCH_LIMIT) {
            if end.is(Opcode::LLVMBr) && condition.is(either) {
                unvisited.extend(condition.operands());
            } else if condition.is(Opcode::LLVMSelect) && condition.operand(decisive) == Value::bool(side == 0) {
                unvisited.extend([condition.operand(0), condition.operand(3 - decisive)]);
            } else if condition.is(Opcode::LLVMXor) && condition.operand(1) == Value::bool(true) {
                conditions.push(condition.operand(0));
            } else {
                conditions.push(condition);
            }
        }
        conditions
    }

    /// Whether this tells the success of a compare-and-exchange that expects what the loop last saw there.
    fn is_retry(&self, condition: Value) -> bool {
        let compares = |side: usize| {
            let [found, expected] = [side, 1 - side].map(|side| without_casts(condition.operand(side)));
            exchange_of(found, 0).filter(|exchange| without_casts(exchange.operand(1)) == expected)
        };
        let is_comparison = condition.is(Opcode::LLVMICmp) || condition.is(Opcode::LLVMFCmp);
        let exchange = if is_comparison { compares(0).or_else(|| compares(1)) } else { exchange_of(condition, 1) };
        exchange.is_some_and(|exchange| self.expects_latest(exchange))
    }

    fn expects_latest(&self, exchange: Value) -> bool {
        // The word may be a component of a vector, whose index then goes with it.
        let (mut seen, mut unvisited) = (HashSet::new(), vec![(exchange.operand(1), None)]);
        let mut reads = false;
        while let Some((value, component)) = unvisited.pop() {
            let value = if component.is_some() { value } else { without_casts(value) };
            if !self.cycle.defines(value) {
                return false;
            } else if !seen.insert((value, component)) {
                continue;
            }
            if value.is(Opcode::LLVMPHI) {
                // A loop's first guess may be anything.
                let latches = self.headers.get(&value.block());
                let later = value.incoming().into_iter().filter(|(_, from)| latches.is_none_or(|it| it.contains(from)));
                unvisited.extend(later.map(|(value, _)| (value, component)));
            } else if value.is(Opcode::LLVMSelect) {
                unvisited.extend([1, 2].map(|side| (value.operand(side), component)));
            } else if value.is(Opcode::LLVMExtractElement) && value.operand(1).is_constant() {
                unvisited.push((value.operand(0), value.operand(1).as_index()));
            } else if value.is(Opcode::LLVMInsertElement)
                && component.is_some()
                && value.operand(2).as_index() == component
            {
                unvisited.push((value.operand(1), None));
            } else {
                let address = address_of(exchange_of(value, 0).unwrap_or(value));
                if address.is_none_or(|address| origin(address) != origin(exchange.operand(0))) {
                    return false;
                }
                reads = true;
            }
        }
        reads
    }
}
