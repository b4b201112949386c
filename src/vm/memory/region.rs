//! A region is the memory of one storage, with its uses and its poison. This module also finds the other storages that
//! cover the same memory.
//!
//! A region is *published* once the host knows its address: when it is wrapped, or when its tensor is first described.
//! Published regions that overlap, directly or through others, form a *cluster*. The process has one map of clusters,
//! since regions of different VMs can overlap too. Its lock is taken before a VM's lock, and never under one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::marker::PhantomPinned;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::spans::Spans;
use crate::error::{Error, FVM_ERR_CLOSED, FVM_ERR_OP_FAILED, Result};
use crate::process::PerProcess;
use crate::sync::lock;
use crate::vm::order::aliases::{SharedUses, Sharer, contains, hull, intersection, overlap};
use crate::vm::order::callback::{self, Scope, VmId};
use crate::vm::order::hazards::Uses;
use crate::vm::order::timeline::{Ticket, Timeline};

/// The clusters, by their first addresses. No two overlap, and a cluster does not shrink while it has a member.
static CLUSTERS: PerProcess<Mutex<BTreeMap<usize, Cluster>>> = PerProcess::new();

pub struct Region {
    /// The stream that the storage was made on. Its reads and built-in ops run there.
    pub home: Arc<Timeline>,
    pub bytes: Range<*mut u8>,
    pub uses: Uses,
    /// Whether it may be in a cluster. A wrap has this from the start, since a worker is soon reading this cache line.
    published: AtomicBool,
    /// Whether `poison` is set. Instructions change the poison only during their turns, so tickets order it just as
    /// they order the data.
    poisoned: AtomicBool,
    /// The failure, and the bytes of this region that failed ops should have written.
    poison: Mutex<Option<(Error, Range<usize>)>>,
    /// The region must not move, because other threads reach it through its cluster, even while it is being dropped.
    _pinned: PhantomPinned,
}

impl Region {
    #[inline]
    pub fn new(home: &Arc<Timeline>, bytes: Range<*mut u8>, is_wrapped: bool) -> Self {
        let (uses, published, (poisoned, poison)) = (Uses::new(&home.core), is_wrapped.into(), Default::default());
        Self { home: home.clone(), bytes, uses, published, poisoned, poison, _pinned: PhantomPinned }
    }

    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        self.bytes.start.addr()..self.bytes.end.addr()
    }

    /// From now on, orders the uses of this region with those of every published region that overlaps it. Call this
    /// once, for wrapped memory.
    ///
    /// # Safety
    /// The region does not move until [`Self::withdraw`] has been called.
    #[inline]
    pub unsafe fn publish_wrapped(&self) {
        self.join(&mut lock(CLUSTERS.get()));
    }

    /// Like [`Self::publish_wrapped`], for memory that fvm allocated. It does nothing if the region is published already.
    ///
    /// # Safety
    /// As for [`Self::publish_wrapped`].
    #[inline]
    pub unsafe fn publish(&self) {
        if !self.published.load(Relaxed) {
            let mut clusters = lock(CLUSTERS.get());
            if !self.published.swap(true, Relaxed) {
                self.join(&mut clusters);
            }
        }
    }

    fn join(&self, clusters: &mut BTreeMap<usize, Cluster>) {
        let own = self.addresses();
        if own.is_empty() {
            return;
        }
        let (mut span, mut others) = (own.clone(), None::<Members>);
        while let Some((&start, _)) = clusters.range(..own.end).next_back().filter(|(_, last)| last.end > own.start) {
            if let Some(met) = clusters.remove(&start).filter(|met| !met.members.are_gone_for(self)) {
                span = hull(&span, &(start..met.end));
                others = Some(match others {
                    Some(others) => others.join(met.members),
                    None => met.members,
                });
            }
        }
        let members = others.map_or(Members::One(Member(self)), |others| others.welcome(self));
        clusters.insert(span.start, Cluster { end: span.end, members });
    }

    /// Takes the region out of its cluster. Call this before its memory is freed.
    #[inline]
    pub fn withdraw(&self) {
        if !self.published.load(Relaxed) {
            return;
        }
        let (mut clusters, start) = (lock(CLUSTERS.get()), self.bytes.start.addr());
        // Most regions overlap no other, so their cluster starts at their own address.
        let emptied = match clusters.entry(start) {
            Entry::Occupied(mut cluster) => {
                return drop(cluster.get_mut().members.remove(Member(self)).then(|| cluster.remove()));
            }
            Entry::Vacant(_) => clusters
                .range_mut(..start)
                .next_back()
                .and_then(|(&start, cluster)| cluster.members.remove(Member(self)).then_some(start)),
        };
        emptied.and_then(|start| clusters.remove(&start));
    }

    #[inline]
    pub fn check_poison(&self) -> Result<()> {
        let poison = self.poisoned.load(Relaxed).then(|| lock(&self.poison).clone()).flatten();
        poison.map_or(Ok(()), |(error, _)| Err(error))
    }

    /// Poisons this region, and every region that overlaps it.
    #[cold]
    pub fn poison(&self, error: &Error) {
        self.with_aliases(|region| region.poison_part(error, &self.addresses()));
    }

    /// Call when the whole region has been overwritten. Another region recovers too if all its poisoned bytes lie
    /// inside this one.
    #[inline]
    pub fn clear_poison(&self) {
        // Load before storing, so that the cache line stays shared with the submitter.
        if self.poisoned.load(Relaxed) {
            self.with_aliases(|region| {
                if lock(&region.poison).take_if(|(_, bad)| contains(&self.addresses(), bad)).is_some() {
                    region.poisoned.store(false, Relaxed);
                }
            });
        }
    }

    fn poison_part(&self, error: &Error, bad: &Range<usize>) {
        let own = self.addresses();
        // An empty tensor overlaps nothing, but can be poisoned itself.
        if overlap(&own, bad) || own == *bad {
            let (mut poison, bad) = (lock(&self.poison), intersection(&own, bad));
            let bad = poison.as_ref().map_or(bad.clone(), |(_, earlier)| hull(earlier, &bad));
            // An op that a destroyed VM skipped is, to a VM that is alive, an op that failed.
            let is_foreign = error.status() == FVM_ERR_CLOSED && !self.home.core.abandoned.load(Relaxed);
            *poison = Some((if is_foreign { error.with_status(FVM_ERR_OP_FAILED) } else { error.clone() }, bad));
            self.poisoned.store(true, Relaxed);
        }
    }

    fn poisoned_bytes(&self) -> Option<Range<usize>> {
        lock(&self.poison).as_ref().map(|(_, bad)| bad.clone())
    }

    /// Whether a destroy has given up on its VM, and no instruction that had started by then can still be using it.
    fn is_abandoned(&self) -> bool {
        let core = &self.home.core;
        core.in_use_when_abandoned.get().is_some_and(|started| {
            let was_in_use = started.iter().any(|bytes| overlap(bytes, &self.addresses()));
            let may_run = |use_: &Ticket| !use_.is_known_finished() && (was_in_use || use_.is_known_launched());
            !self.uses.own(&core.step_even_if_closed()).any(may_run)
        })
    }

    /// Changes the poison of this region, and of the regions that overlap it.
    #[cold]
    fn with_aliases(&self, change: impl Fn(&Self)) {
        let mut clusters = lock(CLUSTERS.get());
        match clusters.range_mut(..=self.bytes.start.addr()).next_back().map(|(_, cluster)| &mut cluster.members) {
            Some(Members::Many(aliases)) if aliases.regions.contains(&self.addresses(), Member(self)) => {
                for &member in aliases.regions.overlapping(self.addresses()).flatten() {
                    member.region().poisoned_bytes().inspect(|bad| _ = aliases.poisoned.remove(bad, member));
                    change(member.region());
                    member.region().poisoned_bytes().inspect(|bad| aliases.poisoned.insert(bad, member));
                }
            }
            _ => change(self),
        }
    }
}

/// A published region. It is used only under the lock of the clusters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Member(*const Region);

// SAFETY: a region is shared between threads, as the storage that holds it is.
unsafe impl Send for Member {}

impl Member {
    fn region(&self) -> &Region {
        // SAFETY: the region is withdrawn before it is dropped, which takes the lock that the caller holds.
        unsafe { &*self.0 }
    }
}

struct Cluster {
    end: usize,
    members: Members,
}

enum Members {
    One(Member),
    Many(Box<Aliases>),
}

struct Aliases {
    regions: Spans<Member>,
    /// The poisoned regions, by their poisoned bytes.
    poisoned: Spans<Member>,
    uses: Arc<SharedUses>,
    /// How many regions the cluster has ever had. When two clusters merge, the one with the lower count joins the
    /// other, so few regions ever move.
    weight: u64,
    /// Each VM in which a callback that is still running has wrapped this memory, with that callback.
    nested: Vec<(VmId, Scope)>,
}

impl Members {
    /// Whether `new` has nothing to do with these regions, although it has their addresses. That is so if their context
    /// has been reset, or if all their VMs have been destroyed and will never touch the memory again.
    fn are_gone_for(&self, new: &Region) -> bool {
        let context_of = |region: &Region| region.home.native().map(|native| native.context.owner());
        let (first, are_abandoned) = match self {
            Self::One(member) => (Some(member), member.region().is_abandoned()),
            Self::Many(aliases) => {
                (aliases.regions.iter().next(), aliases.regions.iter().all(|member| member.region().is_abandoned()))
            }
        };
        are_abandoned
            || first.and_then(|member| context_of(member.region())).is_some_and(|theirs| {
                !context_of(new).is_some_and(|ours| ptr::eq(ours, theirs))
                    && (theirs.is_known_gone() || theirs.check_alive().is_err())
            })
    }

    #[cold]
    fn join(self, other: Self) -> Self {
        let weight = |members: &Self| if let Self::Many(aliases) = members { aliases.weight } else { 1 };
        let (heavier, lighter) = if weight(&self) >= weight(&other) { (self, other) } else { (other, self) };
        let mut all = heavier.into_aliases();
        match lighter {
            Self::One(member) => all.add(member, Vec::new()),
            Self::Many(aliases) => all.absorb(*aliases),
        }
        Self::Many(all)
    }

    /// Adds a region that is being published.
    #[cold]
    fn welcome(self, new: &Region) -> Self {
        let mut all = self.into_aliases();
        all.pass_poison_to(new);
        let wrapped_in = all.enclosing_callbacks(new);
        all.add(Member(new), wrapped_in);
        Self::Many(all)
    }

    fn into_aliases(self) -> Box<Aliases> {
        match self {
            Self::One(member) => Aliases::of(member),
            Self::Many(aliases) => aliases,
        }
    }

    /// Removes a member, and returns whether it was the last.
    #[inline]
    fn remove(&mut self, member: Member) -> bool {
        match self {
            Self::One(only) => *only == member,
            Self::Many(aliases) => aliases.remove(member),
        }
    }
}

impl Aliases {
    fn of(member: Member) -> Box<Self> {
        let uses = SharedUses::new(&member.region().home.core.step_even_if_closed());
        let mut aliases =
            Box::new(Self { regions: Spans::new(), poisoned: Spans::new(), uses, weight: 0, nested: Vec::new() });
        aliases.add(member, Vec::new());
        aliases
    }

    fn add(&mut self, member: Member, wrapped_in: Vec<Scope>) {
        let region = member.region();
        let (core, bytes) = (&region.home.core, region.addresses());
        self.regions.insert(&bytes, member);
        region.poisoned_bytes().inspect(|bad| self.poisoned.insert(bad, member));
        region.uses.share(&mut core.step_even_if_closed(), &self.uses, Sharer { vm: core.id(), bytes, wrapped_in });
        self.weight += 1;
    }

    /// Returns whether that was the last member.
    #[cold]
    fn remove(&mut self, member: Member) -> bool {
        member.region().poisoned_bytes().inspect(|bad| _ = self.poisoned.remove(bad, member));
        self.regions.remove(&member.region().addresses(), member) && self.regions.iter().next().is_none()
    }

    fn absorb(&mut self, other: Self) {
        let any = other.regions.iter().next().expect("a cluster has a member").region();
        other.uses.move_to(&mut any.home.core.step_even_if_closed(), &self.uses);
        self.weight += other.weight;
        self.regions.absorb(other.regions);
        self.poisoned.absorb(other.poisoned);
        self.nested.extend(other.nested);
    }

    /// Wrapping memory again does not make up for the op that failed to write it.
    fn pass_poison_to(&self, new: &Region) {
        for member in self.poisoned.overlapping(new.addresses()).filter_map(|alike| alike.first()) {
            lock(&member.region().poison).iter().for_each(|(error, bad)| new.poison_part(error, bad));
        }
    }

    /// The callbacks that the wrap `new`, made now by this thread, is a part of. They are this thread's own whose ops
    /// list the memory, and those that wrapped the memory in a VM whose op this thread is running.
    fn enclosing_callbacks(&mut self, new: &Region) -> Vec<Scope> {
        let vm = new.home.core.id();
        self.nested.retain(|(_, scope)| scope.is_running());
        let mut scopes = callback::scopes(&new.addresses());
        scopes.extend(
            self.nested.iter().filter(|(inner, _)| callback::is_running_for(*inner)).map(|(_, scope)| scope.clone()),
        );
        for scope in &scopes {
            if !self.nested.iter().any(|(inner, known)| *inner == vm && known.is(scope)) {
                self.nested.push((vm, scope.clone()));
            }
        }
        scopes
    }
}
