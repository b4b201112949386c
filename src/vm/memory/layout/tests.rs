use std::collections::BTreeSet;
use std::ptr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Each element's offset, in row-major order.
fn offsets(layout: &Layout) -> Vec<isize> {
    layout.shape.iter().zip(&layout.strides).fold(vec![0], |outer, (&length, &stride)| {
        outer.iter().flat_map(|base| (0..length).map(move |index| base + (index * stride) as isize)).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn blocks_copy_what_a_walk_over_the_elements_does(dims in prop::collection::vec((0..4i64, -6..7i64, -6..7i64), 0..4)) {
        let shape: Vec<_> = dims.iter().map(|dim| dim.0).collect();
        let dst = Layout::new(&shape, Some(&dims.iter().map(|dim| dim.1).collect::<Vec<_>>())).unwrap();
        let src = Layout::new(&shape, Some(&dims.iter().map(|dim| dim.2).collect::<Vec<_>>())).unwrap();
        let reached: BTreeSet<_> = offsets(&dst).into_iter().collect();
        prop_assert_eq!(&dst.extent, &(*reached.first().unwrap_or(&0)..reached.last().map_or(0, |last| last + 1)));
        prop_assert_eq!(dst.is_contiguous(), offsets(&dst).into_iter().eq(0..dst.count as isize));
        prop_assert!(!dst.is_dense() || reached.len() == dst.extent.len());
        if !dst.is_broadcast() {
            let mut copied = Vec::new();
            for block in dst.blocks(ptr::null_mut(), &src, ptr::null(), 2) {
                for (to, from) in block.rows() {
                    copied.extend((0..block.width as isize).step_by(2).map(|at| ((to as isize + at) / 2, (from as isize + at) / 2)));
                }
            }
            let mut expected: Vec<_> = offsets(&dst).into_iter().zip(offsets(&src)).collect();
            copied.sort();
            expected.sort();
            prop_assert_eq!(copied, expected);
        }
    }
}
