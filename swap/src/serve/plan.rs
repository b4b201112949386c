//! Decides what the swap does with a copy. It is pure.

use fvm_common::settings::Transport;

use crate::driver::{Memory, Scheduling};
use crate::libfvm::{MOST_READ, Manner};
use crate::printing::Printing;
use crate::role::Direction;

/// An upload from pageable memory of up to this size has not been seen to wait for its stream.
const MOST_STAGED: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub direction: Direction,
    pub bytes: usize,
    /// The function takes a stream, and no sync is sure to follow it.
    pub is_async: bool,
    /// The driver copies pageable memory through a buffer of its own, so even an async download to it blocks.
    pub stages_pageable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyClass {
    /// The call does not wait, or the swap cannot tell what it does. It must never start to wait.
    Enqueued,
    /// A plain copy from the device to the host, which waits for its stream.
    Download {
        fits_a_read: bool,
    },
    /// Another copy to the host that blocks. The driver may refuse it at once, or make it without waiting.
    OddDownload,
    Upload {
        waits_for_its_stream: bool,
    },
}

/// Asking the driver where an address is takes a tenth of a microsecond, so `to` and `from` are called only if needed.
pub fn classify(shape: Shape, to: impl Fn() -> Memory, from: impl Fn() -> Memory) -> CopyClass {
    let Shape { direction, bytes, is_async, stages_pageable } = shape;
    let is_hosts = |memory| matches!(memory, Memory::Pageable | Memory::Pinned);
    let direction = match direction {
        _ if bytes == 0 || (is_async && !stages_pageable) => return CopyClass::Enqueued,
        Direction::Any if is_hosts(to()) && !is_hosts(from()) => Direction::Down,
        Direction::Any if !is_hosts(to()) && is_hosts(from()) => Direction::Up,
        other => other,
    };
    match direction {
        // Serving it by a kernel could deadlock, since the program could fill the device before that kernel has run.
        Direction::Down if is_async && to() != Memory::Pageable => CopyClass::Enqueued,
        Direction::Down if is_hosts(to()) && from() == Memory::Device => {
            CopyClass::Download { fits_a_read: bytes <= MOST_READ }
        }
        Direction::Down => CopyClass::OddDownload,
        Direction::Up if is_async && (bytes <= MOST_STAGED || from() != Memory::Pageable) => CopyClass::Enqueued,
        Direction::Up => {
            let is_unstaged = || from() == Memory::Pinned || (bytes > MOST_STAGED && from() == Memory::Pageable);
            CopyClass::Upload { waits_for_its_stream: !is_async && is_unstaged() && to() == Memory::Device }
        }
        Direction::Across | Direction::Any | Direction::ByKind => CopyClass::Enqueued,
    }
}

/// What is known when a download fits a read.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    pub scheduling: Option<Scheduling>,
    pub is_capturing: bool,
    pub printing: Printing,
    /// Memory has gone back to a pool since the stream's last wait, and a pool shrinks only in the driver's own wait.
    pub has_freed_to_a_pool: bool,
    /// The program has been seen to ask whether a stream is idle just after a read.
    pub queries_streams: bool,
    /// The user's `FVM_TRANSPORT`, if a kernel cannot deadlock here.
    pub safe_transport: Option<Transport>,
}

/// How fvm reads the value, or `None` if the copy is left to the driver.
pub fn read(now: Circumstances) -> Option<Manner> {
    let spins = match now.scheduling? {
        _ if now.is_capturing || now.printing == Printing::Unknown || now.has_freed_to_a_pool => return None,
        Scheduling::YieldOrBlock => return None,
        Scheduling::Spin => true,
        Scheduling::Auto => false,
    };
    Some(Manner { transport: now.safe_transport.unwrap_or(Transport::Copy), spins, drains: now.queries_streams })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_copy_that_blocks_anyway_is_a_download() {
        use {CopyClass::*, Direction::*, Memory::*};
        const BLOCKING: bool = false;
        const ASYNC: bool = true;
        let (small, large) = (Download { fits_a_read: true }, Download { fits_a_read: false });
        let (staged, waiting) = (Upload { waits_for_its_stream: false }, Upload { waits_for_its_stream: true });
        let table = [
            (Down, BLOCKING, 512, Pageable, Device, small),
            (Down, BLOCKING, 513, Pageable, Device, large),
            (Down, BLOCKING, 4, Pinned, Device, small),
            (Down, BLOCKING, 0, Pageable, Device, Enqueued),
            (Down, BLOCKING, 4, Pageable, Managed, OddDownload),
            (Down, BLOCKING, 4, Pageable, Other, OddDownload),
            (Down, BLOCKING, 4, Managed, Device, OddDownload),
            (Down, ASYNC, 4, Pageable, Device, small),
            (Down, ASYNC, 4, Pinned, Device, Enqueued),
            (Down, ASYNC, 4, Other, Device, Enqueued),
            (Any, ASYNC, 4, Pageable, Device, small),
            (Any, BLOCKING, 4, Pageable, Pinned, Enqueued),
            (Any, BLOCKING, 4, Device, Device, Enqueued),
            (Any, BLOCKING, 4, Device, Pageable, staged),
            (Up, BLOCKING, 4, Device, Pinned, waiting),
            (Up, BLOCKING, 4, Other, Pinned, staged),
            (Up, BLOCKING, 2 << 20, Device, Pageable, waiting),
            (Up, ASYNC, 4, Device, Pageable, Enqueued),
            (Up, ASYNC, 2 << 20, Device, Pinned, Enqueued),
            (Up, ASYNC, 2 << 20, Device, Pageable, staged),
            (Across, BLOCKING, 4, Device, Device, Enqueued),
        ];
        for (row, (direction, is_async, bytes, to, from, class)) in table.into_iter().enumerate() {
            let shape = Shape { direction, bytes, is_async, stages_pageable: true };
            assert_eq!(classify(shape, || to, || from), class, "row {row}");
            let unstaged = classify(Shape { stages_pageable: false, ..shape }, || to, || from);
            assert_eq!(unstaged, if is_async { Enqueued } else { class }, "row {row}");
        }
    }

    #[test]
    fn a_read_is_made_only_where_the_drivers_wait_would_do_nothing_more() {
        let usual = Circumstances {
            scheduling: Some(Scheduling::Auto),
            is_capturing: false,
            printing: Printing::No,
            has_freed_to_a_pool: false,
            queries_streams: false,
            safe_transport: Some(Transport::Auto),
        };
        let plain = Manner { transport: Transport::Auto, spins: false, drains: false };
        let table = [
            (usual, Some(plain)),
            (Circumstances { safe_transport: None, ..usual }, Some(Manner { transport: Transport::Copy, ..plain })),
            (Circumstances { scheduling: Some(Scheduling::Spin), ..usual }, Some(Manner { spins: true, ..plain })),
            (Circumstances { queries_streams: true, ..usual }, Some(Manner { drains: true, ..plain })),
            (Circumstances { scheduling: Some(Scheduling::YieldOrBlock), ..usual }, None),
            (Circumstances { scheduling: None, ..usual }, None),
            (Circumstances { is_capturing: true, ..usual }, None),
            (Circumstances { printing: Printing::Unknown, ..usual }, None),
            (Circumstances { printing: Printing::Possible(1), ..usual }, Some(plain)),
            (Circumstances { has_freed_to_a_pool: true, ..usual }, None),
        ];
        for (row, (circumstances, manner)) in table.into_iter().enumerate() {
            assert_eq!(read(circumstances), manner, "row {row}");
        }
    }
}
