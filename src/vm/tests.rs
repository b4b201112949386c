//! Tests of situations that no C program can bring about on purpose.

use std::time::Duration;

use smallvec::smallvec;

use super::exec::executor::Runner;
use super::exec::op::Body;
use super::exec::registry::Registry;
use super::exec::request;
use super::exec::turn::Turn;
use super::memory::storage::Storage;
use super::memory::transfer::{Path, Transfer};
use super::memory::view::View;
use super::order::core::Core;
use super::order::timeline::Ticket;
use super::*;
use crate::config::{Policy, Settings};
use crate::error::{FVM_ERR_INTERNAL, FVM_ERR_TIMEOUT};
use crate::read::Access;
use crate::scalar::DType;
use crate::wait::Waiter;

fn within(timeout: Duration) -> Settings {
    Settings { timeout, ..Settings::unattended(Policy::Adaptive) }
}

fn registry() -> Registry {
    Registry::new(Core::new(within(Duration::MAX), Duration::ZERO))
}

#[test]
fn an_op_that_panics_on_a_worker_poisons_its_output_and_the_stream_lives_on() {
    let (registry, settings) = (registry(), within(Duration::from_secs(10)));
    let waiter = &mut Waiter::new(&settings);
    // SAFETY: there is no native stream, and the view is all of its storage. The copy panics for want of a source.
    unsafe {
        let executor = registry.open(registry.timeline(Name::new(b""), None, Access::Own), Runner::Worker, 4).unwrap();
        executor.start_worker().unwrap();
        let storage = Storage::allocate(&executor.timeline, 4, None).unwrap();
        let view = View::new(storage.clone(), storage.bytes.start, DType::F32, Layout::new(&[], None).unwrap());
        let operands = Operands { reads: &[], writes: &[&view] };
        for (transfer, poison) in [(Transfer::Copy(Path::OnHost), Some(FVM_ERR_INTERNAL)), (Transfer::Nothing, None)] {
            let submission = Submission { name: b"", operands, args: &[], effect: Effect::Overwrites };
            let ticket = request::submit(&executor, &submission, Body::Builtin(transfer), waiter).unwrap();
            executor.timeline.wait_finished(ticket, waiter).unwrap();
            assert_eq!(storage.check_poison().err().map(|error| error.status()), poison);
        }
    }
    registry.close(waiter).unwrap();
}

#[test]
fn a_turn_that_is_given_up_stands_for_its_dependencies_and_needs_no_thread() {
    let registry = registry();
    let [producer, consumer] =
        [(); 2].map(|()| std::sync::Arc::new(registry.timeline(Name::new(b""), None, Access::Own)));
    let (brief, patient) = (within(Duration::from_millis(1)), within(Duration::from_secs(10)));
    let dependencies = smallvec![Ticket { on: producer.clone(), number: 1 }];
    let outcome = Turn::new(&consumer, 1, dependencies).take(&mut Waiter::new(&brief), |_, _| panic!("it ran"));
    assert_eq!(outcome.unwrap_err().status(), FVM_ERR_TIMEOUT);
    assert!(consumer.wait_launched(1, &mut Waiter::new(&brief)).is_err());
    producer.launched.advance(1);
    consumer.wait_finished(1, &mut Waiter::new(&patient)).unwrap();
}

#[test]
fn a_waiter_that_fell_asleep_before_a_turn_was_given_up_goes_on_too() {
    let timeline = registry().timeline(Name::new(b""), None, Access::Own);
    std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| timeline.wait_launched(1, &mut Waiter::new(&within(Duration::MAX))));
        std::thread::sleep(Duration::from_millis(20));
        drop(Turn::new(&timeline, 1, smallvec![]));
        sleeper.join().unwrap().unwrap();
    });
}
