//! The CUDA driver, which is loaded at run time. Every call into it is here.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::compiled;
use crate::{Error, Result};

/// What the stand-in driver of `cross/emulate` calls its GPU.
const EMULATOR_NAME: &str = "edgeval emulator";
/// An older one cannot load the kernels, and may lack a call, at which cudarc would panic.
const OLDEST_DRIVER: i32 = 12_000;

/// An address in the GPU's memory. Zero is null.
pub type Address = u64;

const OUT_OF_MEMORY: &str = "the GPU ran out of memory";

pub fn out_of_memory(doing: &str) -> Error {
    Error::Fatal(format!(
        "{OUT_OF_MEMORY} while {doing}; close other programs, or lower --kv-tokens or --context"
    ))
}

pub fn is_out_of_memory(error: &Error) -> bool {
    matches!(error, Error::Fatal(message) if message.starts_with(OUT_OF_MEMORY))
}

fn check(doing: &str, result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(out_of_memory(doing)),
        other => Err(Error::Fatal(format!(
            "the CUDA driver failed while {doing}: {other:?}"
        ))),
    }
}

/// The value that a driver call writes through its first argument.
fn get<T>(doing: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    check(doing, call(value.as_mut_ptr()))?;
    // SAFETY: each `T` used here is an integer, a pointer or an array of bytes, for which any bits
    // are valid.
    Ok(unsafe { value.assume_init() })
}

/// One of the driver's opaque pointers.
struct Handle<T>(*mut T);

// SAFETY: the driver lets any thread use a handle once the context is current there, which `bind`
// sees to.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above; the driver locks what it must.
unsafe impl<T> Sync for Handle<T> {}

/// The first GPU. It stays open until the process ends.
pub struct Context {
    handle: Handle<sys::CUctx_st>,
    pub name: String,
    pub uuid: String,
    /// Such as 87 for Orin.
    pub capability: u32,
    /// Such as 12060 for CUDA 12.6.
    pub driver_version: i32,
    pub integrated: bool,
    pub multiprocessors: u32,
    kernels: OnceLock<Result<HashMap<&'static str, Kernel>>>,
}

pub struct Kernel {
    pub name: &'static str,
    handle: Handle<sys::CUfunc_st>,
}

#[derive(Clone)]
pub struct Launch {
    pub kernel: &'static Kernel,
    pub grid: [u32; 3],
    pub threads: u32,
    pub shared_bytes: u32,
    /// The bytes of the one struct that the kernel takes.
    pub arguments: Vec<u8>,
}

impl PartialEq for Launch {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.kernel, other.kernel)
            && (self.grid, self.threads, self.shared_bytes)
                == (other.grid, other.threads, other.shared_bytes)
            && self.arguments == other.arguments
    }
}

/// Without `--features cuda` nothing is linked, and cudarc would panic on a machine that has no
/// driver.
fn is_installed() -> bool {
    #[cfg(not(feature = "cuda"))]
    // SAFETY: this loads NVIDIA's library, whose initialisers are as safe as the library.
    return unsafe { sys::is_culib_present() };
    #[cfg(feature = "cuda")]
    true
}

impl Context {
    pub fn first() -> Result<&'static Self> {
        static FIRST: OnceLock<Result<Context>> = OnceLock::new();
        let opened =
            FIRST.get_or_init(|| Self::open().map_err(|error| error.within("no GPU was found")));
        opened.as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self> {
        if !is_installed() {
            return Err(Error::Fatal(
                "NVIDIA's driver, libcuda, is not installed".into(),
            ));
        }
        let doing = "looking for one";
        // SAFETY: the library is there, and each call writes only through a pointer to a value of
        // its own type. The name's buffer is longer than the length given, so it ends in a zero.
        unsafe {
            check(doing, sys::cuInit(0))?;
            let driver_version = get(doing, |out| sys::cuDriverGetVersion(out))?;
            if driver_version < OLDEST_DRIVER {
                return Err(Error::Fatal("NVIDIA's driver is older than CUDA 12".into()));
            }
            let device = get(doing, |out| sys::cuDeviceGet(out, 0))?;
            let attribute = |which| {
                get(doing, |out| sys::cuDeviceGetAttribute(out, which, device))
                    .map(i32::unsigned_abs)
            };
            let name: [u8; 256] = get(doing, |out: *mut [u8; 256]| {
                sys::cuDeviceGetName(out.cast(), 255, device)
            })?;
            let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            Ok(Self {
                name: CStr::from_bytes_until_nul(&name)
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned(),
                uuid: format!(
                    "{:02x?}",
                    get(doing, |out| sys::cuDeviceGetUuid_v2(out, device))?.bytes
                ),
                capability: 10 * major + minor,
                driver_version,
                integrated: attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
                multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
                handle: Handle(get("opening it", |out| {
                    sys::cuDevicePrimaryCtxRetain(out, device)
                })?),
                kernels: OnceLock::new(),
            })
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.name.starts_with(EMULATOR_NAME)
    }

    /// Steps run on any thread of a pool, and each thread has its own current context.
    fn bind(&self) -> Result<()> {
        // SAFETY: the context is never released.
        check("choosing the GPU", unsafe {
            sys::cuCtxSetCurrent(self.handle.0)
        })
    }

    /// The free bytes, and all of them.
    pub fn memory(&self) -> Result<[u64; 2]> {
        self.bind()?;
        let mut total = 0;
        // SAFETY: both pointers are to live `usize`s.
        let free = get("asking for free memory", |free| unsafe {
            sys::cuMemGetInfo_v2(free, &mut total)
        })?;
        Ok([free as u64, total as u64])
    }

    /// Loads the embedded kernels, the first time.
    pub fn kernels(&self) -> Result<&HashMap<&'static str, Kernel>> {
        self.kernels
            .get_or_init(|| self.load_kernels())
            .as_ref()
            .map_err(Clone::clone)
    }

    fn load_kernels(&self) -> Result<HashMap<&'static str, Kernel>> {
        let doing = "loading the kernels";
        let fatbin = compiled::fatbin(self.capability)?;
        self.bind()?;
        // SAFETY: a fatbin holds its own length, and this one is static and aligned.
        let module = get(doing, |out| unsafe {
            sys::cuModuleLoadData(out, fatbin.as_ptr().cast())
        })?;
        let mut kernels = HashMap::new();
        for name in compiled::kernel_names() {
            let symbol = CString::new(name).unwrap_or_default();
            // SAFETY: the module is never unloaded, and the name ends in a zero.
            let function = get(doing, |out| unsafe {
                sys::cuModuleGetFunction(out, module, symbol.as_ptr())
            })?;
            if name == compiled::NEEDS_MOST_SHARED_MEMORY {
                let limit =
                    sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // SAFETY: the function was just loaded.
                check(doing, unsafe {
                    sys::cuFuncSetAttribute(function, limit, compiled::MAX_SHARED_BYTES as i32)
                })?;
            }
            kernels.insert(
                name,
                Kernel {
                    name,
                    handle: Handle(function),
                },
            );
        }
        Ok(kernels)
    }

    pub fn allocate(&'static self, bytes: usize) -> Result<Buffer> {
        self.bind()?;
        let doing = format!("allocating {} MiB", bytes.div_ceil(1 << 20));
        // SAFETY: the pointer is to a live address.
        let address = get(&doing, |out| unsafe {
            sys::cuMemAlloc_v2(out, bytes.max(1))
        })?;
        Ok(Buffer {
            context: self,
            address,
        })
    }

    pub fn stream(&'static self) -> Result<Stream> {
        self.bind()?;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a live handle.
        let handle = get("making a stream", |out| unsafe {
            sys::cuStreamCreate(out, flags)
        })?;
        Ok(Stream {
            context: self,
            handle: Handle(handle),
        })
    }
}

pub struct Buffer {
    context: &'static Context,
    pub address: Address,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.context.bind().is_ok() {
            // SAFETY: this is the allocation's only owner, and the driver waits for work that uses
            // it.
            unsafe { sys::cuMemFree_v2(self.address) };
        }
    }
}

/// Work on it runs in order. A wrong address can spoil the GPU's memory, which is an error, but
/// never the host's.
pub struct Stream {
    context: &'static Context,
    handle: Handle<sys::CUstream_st>,
}

impl Stream {
    pub fn wait(&self, doing: &str) -> Result<()> {
        self.context.bind()?;
        // SAFETY: the stream lives as long as `self`.
        check(doing, unsafe { sys::cuStreamSynchronize(self.handle.0) })
    }

    pub fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        let doing = "copying to the GPU";
        if bytes.is_empty() {
            return Ok(());
        }
        self.context.bind()?;
        // SAFETY: the copy reads only `bytes`, and is waited for while they are borrowed.
        check(doing, unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), self.handle.0)
        })?;
        self.wait(doing)
    }

    pub fn download(&self, from: Address, values: &mut [f32]) -> Result<()> {
        let doing = "copying from the GPU";
        self.context.bind()?;
        let bytes = size_of_val(values);
        // SAFETY: the copy writes only `values`, and is waited for while they are borrowed.
        check(doing, unsafe {
            sys::cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), from, bytes, self.handle.0)
        })?;
        self.wait(doing)
    }

    pub fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        self.context.bind()?;
        // SAFETY: no memory of the host is involved.
        check("copying within the GPU", unsafe {
            sys::cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle.0)
        })
    }

    pub fn launch(&self, launches: &[Launch]) -> Result<()> {
        self.context.bind()?;
        for Launch {
            kernel,
            grid: [x, y, z],
            threads,
            shared_bytes,
            arguments,
        } in launches
        {
            // Given as one buffer with its size, arguments can be checked against the kernel's own.
            const BUFFER_POINTER: usize = 1;
            const BUFFER_SIZE: usize = 2;
            let size = arguments.len();
            let mut extra: [*mut c_void; 5] = [
                std::ptr::without_provenance_mut(BUFFER_POINTER),
                arguments.as_ptr().cast_mut().cast(),
                std::ptr::without_provenance_mut(BUFFER_SIZE),
                (&raw const size).cast_mut().cast(),
                null_mut(),
            ];
            let function = kernel.handle.0;
            let stream = self.handle.0;
            // SAFETY: the driver only reads the arguments, and copies them before it returns.
            let result = unsafe {
                sys::cuLaunchKernel(
                    function,
                    *x,
                    *y,
                    *z,
                    *threads,
                    1,
                    1,
                    *shared_bytes,
                    stream,
                    null_mut(),
                    extra.as_mut_ptr(),
                )
            };
            if result != CUresult::CUDA_SUCCESS {
                return check(&format!("launching `{}`", kernel.name), result);
            }
        }
        Ok(())
    }

    /// Makes a graph of the launches, and runs none of them.
    pub fn capture(&self, launches: &[Launch]) -> Result<Graph> {
        let doing = "capturing a graph";
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        self.context.bind()?;
        // SAFETY: the stream lives as long as `self`. The capture is ended whatever happens within
        // it, and the graph is destroyed once, after the executable one has taken its own copy.
        unsafe {
            check(doing, sys::cuStreamBeginCapture_v2(self.handle.0, mode))?;
            let launched = self.launch(launches);
            let graph = get(doing, |out| sys::cuStreamEndCapture(self.handle.0, out))?;
            let executable = launched
                .and_then(|()| get(doing, |out| sys::cuGraphInstantiateWithFlags(out, graph, 0)));
            sys::cuGraphDestroy(graph);
            Ok(Graph {
                context: self.context,
                handle: Handle(executable?),
            })
        }
    }

    pub fn launch_graph(&self, graph: &Graph) -> Result<()> {
        self.context.bind()?;
        // SAFETY: both handles are alive.
        check("launching a graph", unsafe {
            sys::cuGraphLaunch(graph.handle.0, self.handle.0)
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.context.bind().is_ok() {
            // SAFETY: this is the stream's only owner, and the driver lets its work finish.
            unsafe { sys::cuStreamDestroy_v2(self.handle.0) };
        }
    }
}

pub struct Graph {
    context: &'static Context,
    handle: Handle<sys::CUgraphExec_st>,
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.context.bind().is_ok() {
            // SAFETY: this is the graph's only owner, and the driver lets its launches finish.
            unsafe { sys::cuGraphExecDestroy(self.handle.0) };
        }
    }
}
