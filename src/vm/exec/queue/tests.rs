//! loom's check of the queue, with the parker and a read's hand-over, put together as the VM uses them.

use std::time::Duration;

use loom::sync::Mutex;
use loom::thread;

use super::*;
use crate::read::{Handover, Loan};

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(test);
}

fn push<T>(queue: &Queue<T>, producer: &Mutex<Producer<T>>, item: T) {
    loop {
        let claim = producer.lock().unwrap().claim();
        match claim {
            // SAFETY: the producer is this queue's.
            Ok(claim) => return unsafe { queue.fill(claim, || item, |_| ()) },
            Err(popped) => queue.popped.block_until(popped),
        }
    }
}

fn next<T>(consumer: &mut Consumer<T>) -> Option<T> {
    while !consumer.is_ready() {
        let (counter, target) = consumer.wake_on();
        if !counter.park(target, Duration::MAX) {
            thread::yield_now();
        }
    }
    consumer.pop()
}

#[test]
fn loom_two_producers_share_a_full_queue() {
    model(|| {
        let (queue, producer, mut consumer) = Queue::new(1).unwrap();
        let producer = Arc::new(Mutex::new(producer));
        for item in [1, 2] {
            let (queue, producer) = (queue.clone(), producer.clone());
            thread::spawn(move || push(&queue, &producer, item));
        }
        assert_eq!(next(&mut consumer).unwrap() + next(&mut consumer).unwrap(), 3);
    });
}

#[test]
fn loom_closing_wakes_the_consumer_and_loses_nothing() {
    model(|| {
        let (queue, producer, mut consumer) = Queue::new(2).unwrap();
        thread::spawn(move || {
            let producer = Mutex::new(producer);
            push(&queue, &producer, 1);
            push(&queue, &producer, 2);
            producer.lock().unwrap().close();
        });
        assert_eq!(std::iter::from_fn(|| next(&mut consumer)).collect::<Vec<_>>(), [1, 2]);
    });
}

/// The reader looks once and gives up, as on a timeout, and then reads again and waits.
#[test]
fn loom_an_abandoned_read_does_not_disturb_the_next() {
    model(|| {
        let (queue, producer, mut consumer) = Queue::<Loan<(u64, Arc<()>)>>::new(2).unwrap();
        let (producer, launched, slots) = (Mutex::new(producer), Arc::new(Counter::new()), Arc::new(()));
        let worker = thread::spawn({
            let launched = launched.clone();
            move || {
                for ticket in 1..=2 {
                    next(&mut consumer).unwrap().get().0 = ticket;
                    launched.advance(ticket);
                }
            }
        });
        let mut read = Handover::new((0, slots.clone()));
        push(&queue, &producer, read.lend());
        match read.get() {
            Some((value, _)) => assert_eq!(*value, 1),
            None => read = Handover::new((0, slots.clone())),
        }
        push(&queue, &producer, read.lend());
        while read.get().is_none() {
            launched.park(2, Duration::MAX);
        }
        assert_eq!(read.get().unwrap().0, 2);
        worker.join().unwrap();
        drop(read);
        assert_eq!(Arc::strong_count(&slots), 1, "each instruction gave its slot back");
    });
}
