//! Decides whether this machine can poll pinned memory for a copy's arrival. CUDA does not promise that polling works,
//! so the kinds of machine on which it is in doubt wait for an event instead.

/// `concurrent_managed_access` is the device's attribute, which WSL lacks.
pub fn may_poll(concurrent_managed_access: bool) -> bool {
    concurrent_managed_access && is_plain_x86_64()
}

/// False in a confidential virtual machine, where the driver decrypts a copy on the host at a time of its own choosing.
#[cfg(target_arch = "x86_64")]
fn is_plain_x86_64() -> bool {
    let leaf = |number: u32| {
        // The first CPUID leaf of each range gives the number of that range's last leaf.
        #[allow(unused_unsafe, reason = "safe only in newer versions of Rust")]
        // SAFETY: every x86-64 processor has the instruction.
        let [first, asked] =
            [number & 0xffff_0000, number].map(|leaf| unsafe { std::arch::x86_64::__cpuid_count(leaf, 0) });
        (first.eax >= number).then_some(asked)
    };
    let spells = |register: u32, text: &[u8; 4]| register == u32::from_le_bytes(*text);
    let is_guest = leaf(1).is_some_and(|leaf| leaf.ecx >> 31 == 1);
    let intel_tdx = leaf(0x21).is_some_and(|leaf| spells(leaf.ebx, b"Inte") && spells(leaf.edx, b"lTDX"));
    let amd_sev = leaf(0x8000_001f).is_some_and(|leaf| leaf.eax & 0b10 != 0);
    let hyper_v_isolation = leaf(0x4000_0000).is_some_and(|leaf| spells(leaf.ebx, b"Micr"))
        && leaf(0x4000_000c).is_some_and(|leaf| leaf.ebx & 0xf != 0);
    !(is_guest && (intel_tdx || amd_sev || hyper_v_isolation))
}

#[cfg(not(target_arch = "x86_64"))]
fn is_plain_x86_64() -> bool {
    false
}
