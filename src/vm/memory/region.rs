//! The bytes of a storage, their uses and their poison, and finding the other storages that cover the same bytes.
//!
//! A region is *published* once the host knows its address: when it is wrapped, or when its tensor is first described.
//! Published regions that overlap, directly or through others, form a *cluster*. The process has one map of clusters,
//! since regions of different VMs can overlap too. Its lock is taken before a VM's lock, and never under one.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomPinned;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::process::PerProcess;
use crate::sync::lock;
use crate::vm::order::aliases::{SharedUses, contains, hull, overlap};
use crate::vm::order::hazards::Uses;
use crate::vm::order::timeline::Timeline;

/// By their first addresses. No two overlap, and a cluster does not shrink while it has a member.
static CLUSTERS: PerProcess<Mutex<BTreeMap<usize, Cluster>>> = PerProcess::new();

pub struct Region {
    /// The stream that it was made on. Its reads and built-in ops go there.
    pub home: Arc<Timeline>,
    pub bytes: Range<*mut u8>,
    pub uses: Uses,
    /// Whether it may be in a cluster. A wrap has this from the start, since a worker is soon reading this cache line.
    published: AtomicBool,
    /// Only an instruction in its turn touches the poison, so tickets order it as they order the data.
    poisoned: AtomicBool,
    /// The failure, and the bytes of this region that failed ops should have written.
    poison: Mutex<Option<(Error, Range<usize>)>>,
    /// Other threads reach it through its cluster even while it is being dropped.
    _pinned: PhantomPinned,
}

impl Region {
    #[inline]
    pub fn new(home: &Arc<Timeline>, bytes: Range<*mut u8>, is_wrapped: bool) -> Self {
        let (uses, published, (poisoned, poison)) = (Uses::new(&home.core), is_wrapped.into(), Default::default());
        Self { home: home.clone(), bytes, uses, published, poisoned, poison, _pinned: PhantomPinned }
    }

    #[inline]
    fn addresses(&self) -> Range<usize> {
        self.bytes.start.addr()..self.bytes.end.addr()
    }

    /// Orders its later uses with those of every published region that overlaps it. Call once, for a wrap.
    ///
    /// # Safety
    /// It stays where it is until [`Self::withdraw`] has been called.
    #[inline]
    pub unsafe fn publish_wrapped(&self) {
        self.join(&mut lock(CLUSTERS.get()));
    }

    /// The same for memory of fvm's own. It does nothing for a wrap, or the second time.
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
        let (mut span, mut members) = (own.clone(), Members::One(Member(self)));
        while let Some((&start, _)) = clusters.range(..own.end).next_back().filter(|(_, last)| last.end > own.start) {
            if let Some(met) = clusters.remove(&start).filter(|met| !met.members.are_gone_for(self)) {
                (span, members) = (hull(&span, &(start..met.end)), members.join(met.members));
            }
        }
        if let Members::Many(aliases) = &mut members {
            aliases.pass_poison_to(self);
        }
        clusters.insert(span.start, Cluster { end: span.end, members });
    }

    /// Call before its memory is given back.
    #[inline]
    pub fn withdraw(&self) {
        if !self.published.load(Relaxed) {
            return;
        }
        let (mut clusters, start) = (lock(CLUSTERS.get()), self.bytes.start.addr());
        // Most regions are alone, and so start their cluster.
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

    /// Poisons it, and every region that overlaps it.
    #[cold]
    pub fn poison(&self, error: &Error) {
        self.with_aliases(|region| region.poison_part(error, &self.addresses()));
    }

    /// Call when all of it has been overwritten. Other regions recover too, if all their bad bytes were among these.
    #[inline]
    pub fn clear_poison(&self) {
        // Looking first keeps the cache line shared with the submitter.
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
            let (mut poison, bad) = (lock(&self.poison), own.start.max(bad.start)..own.end.min(bad.end));
            let bad = poison.as_ref().map_or(bad.clone(), |(_, earlier)| hull(earlier, &bad));
            *poison = Some((error.clone(), bad));
            self.poisoned.store(true, Relaxed);
        }
    }

    /// Changes the poison of this region, and of the others in its cluster.
    #[cold]
    fn with_aliases(&self, change: impl Fn(&Self)) {
        let mut clusters = lock(CLUSTERS.get());
        match clusters.range_mut(..=self.bytes.start.addr()).next_back().map(|(_, cluster)| &mut cluster.members) {
            Some(Members::Many(aliases)) if aliases.regions.contains(&Member(self)) => {
                aliases.regions.iter().map(Member::region).for_each(change);
                aliases.may_have_poison = true;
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
    regions: BTreeSet<Member>,
    uses: Arc<SharedUses>,
    /// How many regions it has ever had. The lighter of two clusters joins the heavier, so few regions ever move.
    weight: u64,
    may_have_poison: bool,
}

impl Members {
    /// Whether they were in a context that has since been reset, so that the addresses of `new` are other memory.
    fn are_gone_for(&self, new: &Region) -> bool {
        let context_of = |region: &Region| region.home.native().map(|native| native.context.owner());
        let first = match self {
            Self::One(member) => Some(member),
            Self::Many(aliases) => aliases.regions.first(),
        };
        first.and_then(|member| context_of(member.region())).is_some_and(|theirs| {
            !context_of(new).is_some_and(|ours| ptr::eq(ours, theirs))
                && (theirs.is_known_gone() || theirs.check_alive().is_err())
        })
    }

    #[cold]
    fn join(self, other: Self) -> Self {
        let weight = |members: &Self| if let Self::Many(aliases) = members { aliases.weight } else { 1 };
        let (heavier, lighter) = if weight(&self) >= weight(&other) { (self, other) } else { (other, self) };
        let mut all = match heavier {
            Self::One(member) => Aliases::of(member),
            Self::Many(aliases) => aliases,
        };
        match lighter {
            Self::One(member) => all.add(member),
            Self::Many(aliases) => all.absorb(*aliases),
        }
        Self::Many(all)
    }

    /// Returns whether that was the last.
    #[inline]
    fn remove(&mut self, member: Member) -> bool {
        match self {
            Self::One(only) => *only == member,
            Self::Many(aliases) => aliases.regions.remove(&member) && aliases.regions.is_empty(),
        }
    }
}

impl Aliases {
    fn of(member: Member) -> Box<Self> {
        let uses = SharedUses::new(&member.region().home.core.step_even_if_closed());
        let mut aliases = Box::new(Self { regions: BTreeSet::new(), uses, weight: 0, may_have_poison: false });
        aliases.add(member);
        aliases
    }

    fn add(&mut self, member: Member) {
        let region = member.region();
        let core = &region.home.core;
        region.uses.share(&mut core.step_even_if_closed(), &self.uses, core.id(), region.addresses());
        self.may_have_poison |= region.poisoned.load(Relaxed);
        self.weight += 1;
        self.regions.insert(member);
    }

    fn absorb(&mut self, other: Self) {
        let any = other.regions.first().expect("a cluster has a member").region();
        other.uses.move_to(&mut any.home.core.step_even_if_closed(), &self.uses);
        self.may_have_poison |= other.may_have_poison;
        self.weight += other.weight;
        self.regions.extend(other.regions);
    }

    /// Wrapping memory again does not make up for the op that failed to write it.
    fn pass_poison_to(&mut self, new: &Region) {
        if std::mem::take(&mut self.may_have_poison) {
            for (error, bad) in self.regions.iter().filter_map(|member| lock(&member.region().poison).clone()) {
                new.poison_part(&error, &bad);
                self.may_have_poison = true;
            }
        }
    }
}
