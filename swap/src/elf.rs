//! The objects that the dynamic loader has mapped, and the slots through which one of them calls the others.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::iter::successors;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, slice};

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};
use object::NativeEndian;
use object::elf::{self, DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELASZ, DT_STRTAB, DT_SYMTAB, DynamicTag, SHN_UNDEF};

use crate::{loader, lock};

/// The kinds of place in which the loader puts a symbol's address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotKind {
    /// A variable of the object's own, which may be constant, or hold something else by now.
    Variable,
    /// An entry of the loader's table that is filled in as the object is loaded.
    BoundAtLoad,
    /// An entry that may lead into the object itself until the first call.
    BoundLate,
}

impl SlotKind {
    fn of(relocation: &Elf64_Rela) -> Option<Self> {
        let numbers = if cfg!(target_arch = "x86_64") {
            [elf::R_X86_64_64, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT]
        } else {
            [elf::R_AARCH64_ABS64, elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_JUMP_SLOT]
        };
        let index = numbers.iter().position(|number| number.0 == relocation.r_info as u32)?;
        Some([Self::Variable, Self::BoundAtLoad, Self::BoundLate][index])
    }
}

pub struct Object {
    /// Empty for the program itself.
    pub path: CString,
    /// What the loader added to the file's addresses.
    pub base: usize,
    headers: Vec<Elf64_Phdr>,
}

/// A place that holds the address of the function `name`, or that will once it has been called.
pub struct Import {
    pub name: &'static CStr,
    pub slot: &'static AtomicUsize,
    pub kind: SlotKind,
    /// Whether the linker knew the name for that of a variable in another object.
    pub is_a_variable: bool,
    /// Its place in the object's symbol table.
    symbol: usize,
}

/// Calls `visit` for each loaded object until it returns false. It gets the loader's counts of loads and unloads, and
/// a function that describes the object. No object is loaded or unloaded meanwhile.
pub fn each_object<F: FnMut((u64, u64), &dyn Fn() -> Object) -> bool>(mut visit: F) {
    unsafe extern "C" fn next<F>(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int
    where
        F: FnMut((u64, u64), &dyn Fn() -> Object) -> bool,
    {
        // SAFETY: the loader describes a live object, and `visit` is the closure below.
        unsafe {
            let info = &*info;
            let describe = || Object {
                path: CStr::from_ptr(info.dlpi_name).into(),
                base: info.dlpi_addr as usize,
                headers: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).into(),
            };
            c_int::from(!(*visit.cast::<F>())((info.dlpi_adds, info.dlpi_subs), &describe))
        }
    }
    // SAFETY: the callback takes this closure.
    unsafe { libc::dl_iterate_phdr(Some(next::<F>), (&raw mut visit).cast()) };
}

/// Whether `dlmopen` or `LD_AUDIT` has loaded objects into another namespace, which has a libc of its own.
///
/// [`each_object`] does not list such objects, but the loader's counts include them.
pub fn has_another_namespace() -> bool {
    let (mut listed, mut loaded) = (0, 0);
    each_object(|(loads, unloads), _| {
        (listed, loaded) = (listed + 1, loads.wrapping_sub(unloads));
        true
    });
    loaded > listed
}

/// The swap's own file, with symbolic links followed. The program may have changed its folder since it was loaded.
pub fn own_file() -> Option<PathBuf> {
    let own = Object::own()?;
    let mut folder = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the handle is open, and the buffer has room for any path.
    unsafe { libc::dlinfo(loader::loaded(&own.path)?, libc::RTLD_DI_ORIGIN, folder.as_mut_ptr().cast()) };
    let path = |text: &CStr| PathBuf::from(OsStr::from_bytes(text.to_bytes()));
    path(CStr::from_bytes_until_nul(&folder).ok()?).join(path(&own.path).file_name()?).canonicalize().ok()
}

/// Where the string table has the name of the needed version with this number.
///
/// # Safety
/// `needs` is a loaded object's `DT_VERNEED`: a chain of libraries, each with a chain of versions.
unsafe fn version_name(needs: usize, number: u16) -> Option<u32> {
    // SAFETY: the loader has walked the same chains.
    let library = |at: usize| unsafe { &*(at as *const elf::Verneed<NativeEndian>) };
    // SAFETY: as above.
    let version = |at: usize| unsafe { &*(at as *const elf::Vernaux<NativeEndian>) };
    let next = |at: usize, bytes: u32| (bytes != 0).then_some(at + bytes as usize);
    successors(Some(needs), |&at| next(at, library(at).vn_next.get(NativeEndian)))
        .flat_map(|at| {
            let first = next(at, library(at).vn_aux.get(NativeEndian));
            successors(first, |&at| next(at, version(at).vna_next.get(NativeEndian)))
        })
        .find(|&at| version(at).vna_other.get(NativeEndian).0 == number)
        .map(|at| version(at).vna_name.get(NativeEndian))
}

impl Object {
    pub fn all() -> Vec<Self> {
        let mut objects = Vec::new();
        each_object(|_, object| {
            objects.push(object());
            true
        });
        objects
    }

    pub fn at(address: usize) -> Option<Self> {
        Self::all().into_iter().find(|object| object.segment_at(address).is_some())
    }

    /// The swap itself.
    pub fn own() -> Option<Self> {
        Self::at(Self::own as *const () as usize)
    }

    /// The object that `dlopen` gave this handle for.
    ///
    /// # Safety
    /// The handle is open.
    pub unsafe fn of(handle: *mut c_void) -> Option<Self> {
        // A `link_map` starts with the base, the path and the address of the dynamic section.
        let mut map: Option<&[usize; 3]> = None;
        // SAFETY: by the contract above, and the output is a pointer.
        unsafe { libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) };
        Self::at(map?[2])
    }

    /// Whether this is `libfvm` or the swap.
    pub fn is_fvms(&self) -> bool {
        self.file_name().starts_with("libfvm.so") || self.segment_at(Self::all as *const () as usize).is_some()
    }

    /// Whether this is the CUDA driver, or a library that it loads for itself.
    pub fn is_the_drivers(&self) -> bool {
        const HELPERS: [&str; 8] =
            ["ptxjitcompiler", "nvvm", "gpucomp", "tileiras", "ml.", "cfg.", "pkcs11", "sandboxutils"];
        let is_a_helper = |name: &str| HELPERS.iter().any(|helper| name.starts_with(helper));
        self.is_named(&["libcuda.so", "libcudadebugger"])
            || self.file_name().strip_prefix("libnvidia-").is_some_and(is_a_helper)
    }

    pub fn is_named(&self, prefixes: &[&str]) -> bool {
        let name = self.file_name();
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    pub fn file_name(&self) -> String {
        let path = if self.path.is_empty() {
            std::env::current_exe().unwrap_or_default()
        } else {
            OsStr::from_bytes(self.path.to_bytes()).into()
        };
        path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn code_and_data(&self) -> impl Iterator<Item = Range<usize>> {
        self.segments(PT_LOAD)
    }

    pub fn segment_at(&self, address: usize) -> Option<Range<usize>> {
        self.code_and_data().find(|segment| segment.contains(&address))
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        })
    }

    /// The value of a tag in the dynamic section.
    ///
    /// # Safety
    /// The object is loaded.
    unsafe fn value(&self, tag: DynamicTag) -> Option<usize> {
        let dynamic = self.segments(PT_DYNAMIC).next()?;
        // SAFETY: the dynamic section is pairs of a tag and a value.
        let tags = unsafe {
            slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / size_of::<[usize; 2]>())
        };
        tags.iter().take_while(|entry| entry[0] != 0).find(|e| e[0] == tag.0 as usize).map(|e| e[1])
    }

    /// The same for a tag that is an address. glibc adds the base to those in place, unless the section is read-only.
    ///
    /// # Safety
    /// The object is loaded.
    unsafe fn address(&self, tag: DynamicTag) -> Option<usize> {
        let has_the_base = self.headers.iter().any(|it| it.p_type == PT_DYNAMIC && it.p_flags & libc::PF_W != 0);
        // SAFETY: by the contract above.
        unsafe { self.value(tag) }.map(|value| if has_the_base { value } else { self.base.wrapping_add(value) })
    }

    /// The version that `import` asks for, such as `GLIBC_2.2.5`.
    ///
    /// # Safety
    /// The import is this object's, and the object stays loaded for as long as the result is used.
    pub unsafe fn version_of(&self, import: &Import) -> Option<&'static CStr> {
        // SAFETY: the loader has read the same tables.
        unsafe {
            let number = *(self.address(elf::DT_VERSYM)? as *const u16).add(import.symbol);
            // glibc never adds the base to this tag.
            let name = version_name(self.base.wrapping_add(self.value(elf::DT_VERNEED)?), number)?;
            Some(CStr::from_ptr((self.address(DT_STRTAB)? + name as usize) as *const _))
        }
    }

    /// # Safety
    /// The object stays loaded for as long as the result is used.
    pub unsafe fn imports(&self) -> impl Iterator<Item = Import> {
        // SAFETY: by the contract above.
        let (value, address) = unsafe { (|tag| self.value(tag), |tag| self.address(tag)) };
        let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].map(|(start, bytes)| {
            let count = value(bytes)? / size_of::<Elf64_Rela>();
            // SAFETY: the loader has walked the same table.
            Some(unsafe { slice::from_raw_parts(address(start)? as *const Elf64_Rela, count) })
        });
        let names = address(DT_SYMTAB).zip(address(DT_STRTAB));
        tables.into_iter().flatten().flatten().filter_map(move |relocation| {
            let (kind, (symbols, strings)) = (SlotKind::of(relocation)?, names?);
            // SAFETY: the loader has read the same symbol, and written the same slot.
            unsafe {
                let index = (relocation.r_info >> 32) as usize;
                let symbol = &*(symbols as *const Elf64_Sym).add(index);
                let slot = (self.base + relocation.r_offset as usize) as *mut usize;
                (symbol.st_shndx == SHN_UNDEF.0 && slot.is_aligned()).then(|| Import {
                    name: CStr::from_ptr((strings + symbol.st_name as usize) as *const _),
                    slot: AtomicUsize::from_ptr(slot),
                    kind,
                    is_a_variable: symbol.st_info & 0xf == elf::STT_OBJECT.0,
                    symbol: index,
                })
            }
        })
    }

    /// Stores to one of this object's slots, which the loader may have made read-only.
    pub fn write(&self, slot: &AtomicUsize, value: usize) -> io::Result<()> {
        static ONE_WRITER: Mutex<()> = Mutex::new(());
        let _one_writer = lock(&ONE_WRITER);
        // SAFETY: no precondition.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address / page_bytes * page_bytes;
        let page = page_of(slot.as_ptr() as usize);
        // The loader rounds both ends down, so the range's last part shares a writable page with other data.
        let sealed =
            self.segments(PT_GNU_RELRO).any(|range| (page_of(range.start)..page_of(range.end)).contains(&page));
        let protect = |access| {
            // SAFETY: the page holds only data, and stays readable.
            let failed = sealed && unsafe { libc::mprotect(page as *mut c_void, page_bytes, access) } != 0;
            if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        };
        protect(libc::PROT_READ | libc::PROT_WRITE)?;
        slot.store(value, SeqCst);
        // The store has happened, so a failure here must not be taken for one that changed nothing.
        let _ = protect(libc::PROT_READ);
        Ok(())
    }
}
