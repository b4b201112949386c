//! What each of the driver's functions does, as far as the swap cares. A function that is not listed is unknown, and
//! the swap assumes the worst of it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The newest CUDA whose `cuda.h` the table follows.
pub const KNOWN_VERSION: i32 = 13000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has nothing to do with a device's work, and never gets a stub.
    Untouched,
    /// `cuGetProcAddress`.
    Lookup,
    /// `cuInit`.
    Start,
    /// Its answer does not depend on how far the device has got.
    Question,
    /// It makes, changes or frees something, or asks about the device's progress. It enqueues nothing.
    SetUp,
    /// `cuCtxSetLimit`.
    Limit,
    /// It gives the address of a `__device__` variable, which may be a `__managed__` one.
    Variable,
    NewEvent,
    EndEvent,
    EndStream,
    /// It may destroy a context.
    EndContext,
    /// It allocates device memory, at once or in stream order.
    Allocate,
    /// It gives memory back to a pool, in stream order.
    PoolFree,
    Launch,
    GraphLaunch,
    /// A copy of `(target, source, bytes)`.
    Copy(Direction),
    /// A copy whose two ends the swap does not look at.
    OtherCopy,
    /// It sets device memory, or makes a stream wait for an event.
    DeviceWork,
    Record,
    Sync(SyncScope),
    StreamQuery,
    /// It begins or ends a capture.
    Capture,
    /// The swap cannot follow what it does. Its arguments may be of any kind.
    Opaque(Opaque),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Down,
    Up,
    Across,
    /// The two addresses tell.
    Any,
    /// The fourth argument, a `cudaMemcpyKind`, tells.
    ByKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncScope {
    Stream,
    Event,
    /// The thread's current context.
    Device,
    /// The context in the first argument, where null means the current one.
    NamedContext,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opaque {
    PinnedMemory,
    ManagedMemory,
    /// With a peer, a process, a network card or a graphics API.
    SharedMemory,
    HostFunction,
    /// An unknown function that may launch kernels, or begin a capture.
    Launch,
    Unknown,
}

/// Where a function has its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum On {
    Nothing,
    /// It takes no stream, and uses the default one.
    Default,
    Argument(u8),
    /// In the `CUlaunchConfig` that is its first argument.
    Config,
}

/// A function that the swap may stand in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub role: Role,
    pub on: On,
    /// Whether the null stream is the per-thread one, and not the legacy one.
    pub per_thread: bool,
}

use Direction::*;
use On::{Argument, Config, Default, Nothing};

/// Each name has the newest suffix that it has in `cuda.h`. Unless its role is `Untouched` or `Opaque`, a function must
/// take at most twelve arguments, all of them integers or pointers.
#[rustfmt::skip]
const DRIVER: &[(Role, On, &str)] = &[
    (Role::Untouched, Nothing, "cuGetExportTable cuDriverGetVersion cuGetErrorName cuGetErrorString
        cuTensorMapEncodeTiled cuTensorMapEncodeIm2col cuTensorMapEncodeIm2colWide cuTensorMapReplaceAddress"),
    (Role::Lookup, Nothing, "cuGetProcAddress_v2"),
    (Role::Start, Nothing, "cuInit"),
    (Role::Question, Nothing, "
        cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetUuid_v2 cuDeviceGetLuid cuDeviceTotalMem_v2
        cuDeviceGetAttribute cuDeviceGetProperties cuDeviceComputeCapability cuDeviceGetByPCIBusId cuDeviceGetPCIBusId
        cuDeviceCanAccessPeer cuDeviceGetP2PAttribute cuDeviceGetTexture1DLinearMaxWidth cuDeviceGetExecAffinitySupport
        cuDeviceGetDefaultMemPool cuDeviceGetMemPool cuDeviceGetDevResource cuDevicePrimaryCtxGetState
        cuCtxGetCurrent cuCtxSetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxGetDevice_v2 cuCtxGetFlags cuCtxGetId
        cuCtxGetLimit cuCtxGetApiVersion cuCtxGetCacheConfig cuCtxGetSharedMemConfig cuCtxGetStreamPriorityRange
        cuCtxGetExecAffinity cuCtxGetDevResource
        cuStreamGetCtx_v2 cuStreamGetGreenCtx cuStreamGetDevice cuStreamGetFlags cuStreamGetId cuStreamGetPriority
        cuStreamGetAttribute cuStreamIsCapturing cuStreamGetCaptureInfo_v3 cuThreadExchangeStreamCaptureMode
        cuPointerGetAttribute cuPointerGetAttributes cuMemGetAddressRange_v2 cuMemGetAllocationGranularity
        cuModuleGetLoadingMode cuModuleGetFunction cuModuleGetFunctionCount cuLibraryGetKernel cuLibraryGetKernelCount
        cuLibraryGetModule cuKernelGetFunction cuKernelGetAttribute cuKernelGetLibrary cuKernelGetName
        cuKernelGetParamInfo cuFuncGetAttribute cuFuncGetModule cuFuncGetName cuFuncGetParamInfo cuFuncIsLoaded
        cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags cuOccupancyMaxActiveClusters
        cuOccupancyAvailableDynamicSMemPerBlock cuOccupancyMaxPotentialClusterSize
        cuArrayGetDescriptor_v2 cuArray3DGetDescriptor_v2 cuTexObjectGetResourceDesc"),
    (Role::SetUp, Nothing, "
        cuDevicePrimaryCtxRetain cuDevicePrimaryCtxSetFlags_v2 cuCtxCreate_v4 cuCtxSetFlags cuCtxSetCacheConfig
        cuCtxSetSharedMemConfig cuCtxResetPersistingL2Cache cuStreamCreate cuStreamCreateWithPriority
        cuStreamSetAttribute cuFuncSetAttribute cuFuncSetCacheConfig cuFuncSetSharedMemConfig cuFuncLoad
        cuKernelSetAttribute cuKernelSetCacheConfig cuModuleEnumerateFunctions cuLibraryEnumerateKernels
        cuModuleLoad cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuModuleUnload
        cuLibraryLoadData cuLibraryLoadFromFile cuLibraryUnload
        cuLinkCreate_v2 cuLinkAddData_v2 cuLinkAddFile_v2 cuLinkComplete cuLinkDestroy
        cuArrayCreate_v2 cuArray3DCreate_v2 cuArrayDestroy cuTexObjectCreate cuTexObjectDestroy cuSurfObjectCreate
        cuSurfObjectDestroy cuMemPoolSetAttribute cuMemPoolGetAttribute cuMemPoolTrimTo
        cuMemFree_v2 cuMemGetInfo_v2 cuEventQuery cuEventElapsedTime_v2 cuProfilerStart cuProfilerStop"),
    (Role::Limit, Nothing, "cuCtxSetLimit"),
    (Role::Variable, Nothing, "cuModuleGetGlobal_v2 cuLibraryGetGlobal"),
    (Role::NewEvent, Nothing, "cuEventCreate"),
    (Role::EndEvent, Nothing, "cuEventDestroy_v2"),
    (Role::EndStream, Argument(0), "cuStreamDestroy_v2"),
    (Role::EndContext, Nothing,
        "cuCtxDestroy_v2 cuCtxDetach cuGreenCtxDestroy cuDevicePrimaryCtxReset_v2 cuDevicePrimaryCtxRelease_v2"),
    (Role::Allocate, Nothing, "cuMemAlloc_v2 cuMemAllocPitch_v2"),
    (Role::Allocate, Argument(2), "cuMemAllocAsync"),
    (Role::Allocate, Argument(3), "cuMemAllocFromPoolAsync"),
    (Role::PoolFree, Argument(1), "cuMemFreeAsync"),
    (Role::Launch, Argument(8), "cuLaunchKernel cuLaunchCooperativeKernel"),
    (Role::Launch, Config, "cuLaunchKernelEx"),
    (Role::GraphLaunch, Argument(1), "cuGraphLaunch"),
    (Role::Copy(Down), Default, "cuMemcpyDtoH_v2"),
    (Role::Copy(Down), Argument(3), "cuMemcpyDtoHAsync_v2"),
    (Role::Copy(Up), Default, "cuMemcpyHtoD_v2"),
    (Role::Copy(Up), Argument(3), "cuMemcpyHtoDAsync_v2"),
    (Role::Copy(Across), Default, "cuMemcpyDtoD_v2"),
    (Role::Copy(Across), Argument(3), "cuMemcpyDtoDAsync_v2"),
    (Role::Copy(Any), Default, "cuMemcpy"),
    (Role::Copy(Any), Argument(3), "cuMemcpyAsync"),
    (Role::OtherCopy, Default, "cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2 cuMemcpy3D_v2"),
    (Role::OtherCopy, Argument(1), "cuMemcpy2DAsync_v2 cuMemcpy3DAsync_v2"),
    (Role::DeviceWork, Default,
        "cuMemsetD8_v2 cuMemsetD16_v2 cuMemsetD32_v2 cuMemsetD2D8_v2 cuMemsetD2D16_v2 cuMemsetD2D32_v2"),
    (Role::DeviceWork, Argument(3), "cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async"),
    (Role::DeviceWork, Argument(5), "cuMemsetD2D8Async cuMemsetD2D16Async cuMemsetD2D32Async"),
    (Role::DeviceWork, Argument(0), "cuStreamWaitEvent"),
    (Role::Record, Argument(1), "cuEventRecord cuEventRecordWithFlags"),
    (Role::Sync(SyncScope::Stream), Argument(0), "cuStreamSynchronize"),
    (Role::Sync(SyncScope::Event), Nothing, "cuEventSynchronize"),
    (Role::Sync(SyncScope::NamedContext), Nothing, "cuCtxSynchronize_v2"),
    (Role::StreamQuery, Argument(0), "cuStreamQuery"),
    (Role::Capture, Argument(0),
        "cuStreamBeginCapture_v2 cuStreamBeginCaptureToGraph cuStreamBeginRecaptureToGraph cuStreamEndCapture"),
    (Role::Opaque(Opaque::PinnedMemory), Nothing, "cuMemHostAlloc cuMemAllocHost_v2 cuMemHostRegister_v2"),
    (Role::Opaque(Opaque::ManagedMemory), Nothing, "cuMemAllocManaged cuLibraryGetManaged"),
    (Role::Opaque(Opaque::SharedMemory), Nothing, "cuIpcGetMemHandle cuIpcOpenMemHandle_v2 cuIpcGetEventHandle
        cuIpcOpenEventHandle cuCtxEnablePeerAccess cuMemExportToShareableHandle cuImportExternalMemory
        cuGraphicsMapResources cuPointerSetAttribute"),
    (Role::Opaque(Opaque::HostFunction), Nothing, "cuLaunchHostFunc cuStreamAddCallback cuGraphAddHostNode"),
];

/// The functions of the CUDA runtime that `fvm_cudart_redirect` takes over.
#[rustfmt::skip]
const RUNTIME: &[(Role, On, &str)] = &[
    (Role::Copy(ByKind), Default, "cudaMemcpy"),
    (Role::Copy(ByKind), Argument(4), "cudaMemcpyAsync"),
    (Role::Sync(SyncScope::Stream), Argument(0), "cudaStreamSynchronize"),
    (Role::Sync(SyncScope::Event), Nothing, "cudaEventSynchronize"),
    (Role::Sync(SyncScope::Device), Nothing, "cudaDeviceSynchronize"),
    (Role::StreamQuery, Argument(0), "cudaStreamQuery"),
    (Role::SetUp, Nothing, "cudaFree"),
    (Role::PoolFree, Argument(1), "cudaFreeAsync"),
    (Role::NewEvent, Nothing, "cudaEventCreateWithFlags"),
    (Role::EndEvent, Nothing, "cudaEventDestroy"),
    (Role::EndStream, Argument(0), "cudaStreamDestroy"),
    (Role::Capture, Argument(0),
        "cudaStreamBeginCapture cudaStreamBeginCaptureToGraph cudaStreamBeginRecaptureToGraph cudaStreamEndCapture"),
];

/// For each name without its suffix: its newest revision, its role and its stream.
static TABLE: LazyLock<BTreeMap<&str, (u32, Role, On)>> = LazyLock::new(|| {
    let rows = DRIVER.iter().chain(RUNTIME).flat_map(|&(role, on, names)| {
        names.split_whitespace().map(move |name| {
            let (base, revision, _) = split(name);
            (base, (revision, role, on))
        })
    });
    rows.collect()
});

/// Splits `cuMemcpyDtoH_v2_ptds` into its base name, its revision, and whether it is for per-thread streams.
fn split(symbol: &str) -> (&str, u32, bool) {
    let stripped = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds"));
    let name = stripped.unwrap_or(symbol);
    let revised = name.rsplit_once("_v").and_then(|(base, revision)| Some((base, revision.parse().ok()?)));
    let (base, revision) = revised.unwrap_or((name, 1));
    (base, revision, stripped.is_some())
}

impl Function {
    /// The function that a library exports as `symbol`.
    pub fn exported_as(symbol: &str) -> Self {
        let (base, revision, per_thread) = split(symbol);
        Self::new(base, Some(revision), per_thread)
    }

    /// The function that `cuGetProcAddress` gives for `name` to a caller of CUDA `version`, which is at most
    /// [`KNOWN_VERSION`].
    pub fn looked_up(name: &str, version: i32, per_thread: bool) -> Self {
        let revised_in = if name == "cuCtxSynchronize" { 13000 } else { 3020 };
        Self::new(name, (version < revised_in).then_some(1), per_thread)
    }

    pub fn unknown(name: &str) -> Self {
        let may_launch = name.contains("Launch") || name.starts_with("cuStreamBegin");
        let opaque = if may_launch { Opaque::Launch } else { Opaque::Unknown };
        Self { role: Role::Opaque(opaque), on: Nothing, per_thread: false }
    }

    /// No `revision` means the newest that the table knows.
    fn new(base: &str, revision: Option<u32>, per_thread: bool) -> Self {
        let Some(&(newest, role, on)) = TABLE.get(base) else { return Self::unknown(base) };
        let role = match (role, revision.unwrap_or(newest)) {
            (_, revision) if revision > newest => return Self::unknown(base),
            // Their first revisions have 32-bit addresses.
            (Role::Copy(_) | Role::Variable, revision) if revision < newest => return Self::unknown(base),
            (Role::Sync(SyncScope::NamedContext), 1) => Role::Sync(SyncScope::Device),
            _ => role,
        };
        Self { role, on, per_thread: per_thread && on != Nothing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNKNOWN: Role = Role::Opaque(Opaque::Unknown);

    #[test]
    fn an_exported_name_gives_its_role_and_its_default_stream() {
        let table = [
            ("cuMemcpyDtoH_v2", Role::Copy(Down), false),
            ("cuMemcpyDtoHAsync_v2_ptsz", Role::Copy(Down), true),
            ("cuMemcpy_ptds", Role::Copy(Any), true),
            ("cuMemcpyDtoH", UNKNOWN, false),
            ("cuCtxSynchronize", Role::Sync(SyncScope::Device), false),
            ("cuCtxSynchronize_v2", Role::Sync(SyncScope::NamedContext), false),
            ("cuCtxCreate_v2", Role::SetUp, false),
            ("cuStreamSynchronize_v2", UNKNOWN, false),
            ("cuLaunchKernel_v2", Role::Opaque(Opaque::Launch), false),
            ("cuStreamBeginCapture_v3", Role::Opaque(Opaque::Launch), false),
            ("cuSomethingNew", UNKNOWN, false),
            ("cudaMemcpyAsync_ptsz", Role::Copy(ByKind), true),
        ];
        for (symbol, role, per_thread) in table {
            let function = Function::exported_as(symbol);
            assert_eq!((function.role, function.per_thread), (role, per_thread), "{symbol}");
        }
    }

    #[test]
    fn a_looked_up_name_gives_the_revision_of_the_callers_version() {
        let table = [
            ("cuMemcpyDtoH", 2000, UNKNOWN),
            ("cuMemcpyDtoH", 3020, Role::Copy(Down)),
            ("cuCtxSynchronize", 12090, Role::Sync(SyncScope::Device)),
            ("cuCtxSynchronize", 13000, Role::Sync(SyncScope::NamedContext)),
            ("cuStreamQuery", 2000, Role::StreamQuery),
        ];
        for (name, version, role) in table {
            assert_eq!(Function::looked_up(name, version, false).role, role, "{name} {version}");
        }
    }

    #[test]
    fn no_name_is_listed_twice() {
        let names = DRIVER.iter().chain(RUNTIME).flat_map(|(_, _, names)| names.split_whitespace());
        assert_eq!(names.count(), TABLE.len());
    }
}
