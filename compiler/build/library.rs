//! Compiles `builtins/` into many small bitcode modules, so that linking one function reads little
//! else, and writes `library.rs`, which embeds and indexes them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::tools::{Llvm, Result, output};

const INTEGERS: &[&str] = &["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong"];
const REALS: &[&str] = &["float", "double"];
const SHAPES: &[&str] = &[
    "image1d",
    "image1d_buffer",
    "image1d_array",
    "image2d",
    "image2d_array",
    "image2d_depth",
    "image2d_array_depth",
    "image3d",
];

/// The sources whose functions ask about the running item, or deal with other items. The rest only compute.
const WITH_EFFECTS: &[&str] = &[
    "async_copy",
    "atomic",
    "atomic_c11",
    "atomic_float",
    "collective",
    "sub_group",
    "sub_group_arithmetic",
    "sub_group_block",
    "sub_group_shuffle",
    "work_item",
];

/// The sources whose functions take dozens of operations for each element.
const LONG: &[&str] = &[
    "error_function",
    "exponential",
    "gamma",
    "half_transcendental",
    "inverse_trigonometric",
    "logarithm",
    "native",
    "power",
    "remainder",
    "trigonometric",
];

const FEATURES: &str = "-cl-ext=-all,+cl_khr_depth_images,+cl_khr_fp16,+cl_khr_fp64,+__opencl_c_fp64,\
    +cl_khr_int64_base_atomics,+cl_khr_int64_extended_atomics,+__opencl_c_int64,+__opencl_c_subgroups,\
    +__opencl_c_generic_address_space,+__opencl_c_images,+cl_khr_3d_image_writes,\
    +__opencl_c_3d_image_writes,+__opencl_c_atomic_order_acq_rel,+__opencl_c_atomic_order_seq_cst,\
    +__opencl_c_atomic_scope_device,+__opencl_c_atomic_scope_all_devices";

/// In SIMD lanes, computing both sides of a choice costs less than branching.
const SPECULATION: &[&str] = &[
    "-two-entry-phi-node-folding-threshold=400",
    "-phi-node-folding-threshold=100",
    "-max-speculation-depth=100",
    "-instcombine-code-sinking=false",
];

/// The macro that a source is written in terms of, and the values to compile it with.
fn variants(source: &str) -> Vec<Option<String>> {
    let (name, values) = match source {
        "async_copy" | "shuffle" | "vector_data" => ("TYPE", [INTEGERS, REALS, &["half"]].concat()),
        "relational" => ("TYPE", [REALS, &["half"]].concat()),
        "convert_to_integer" => ("TYPE", INTEGERS.to_vec()),
        "convert_to_real"
        | "error_function"
        | "inverse_trigonometric"
        | "remainder"
        | "elementary"
        | "exponential"
        | "geometric"
        | "logarithm"
        | "power"
        | "trigonometric" => ("TYPE", REALS.to_vec()),
        "half" => ("SPACE", vec!["generic", "global", "local"]),
        "image_read" => ("SHAPE", SHAPES.to_vec()),
        _ => return vec![None],
    };
    values.iter().map(|value| Some(format!("-D{name}={value}"))).collect()
}

/// One module of the library.
struct Part {
    source: PathBuf,
    /// The option that picks its variant, for a source that has several.
    definition: Option<String>,
}

pub fn build(llvm: &Llvm, out: &Path) -> Result<()> {
    println!("cargo::rerun-if-changed=builtins");
    let mut sources: Vec<_> = std::fs::read_dir("builtins")?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    sources.sort();
    let mut shared = vec![std::env::current_exe()?];
    shared.extend(sources.iter().filter(|source| source.extension().is_some_and(|e| e == "h")).cloned());
    sources.retain(|source| !shared.contains(source));
    let mut parts = Vec::new();
    for source in sources {
        let definitions = variants(&source.file_stem().unwrap_or_default().to_string_lossy());
        parts.extend(definitions.into_iter().map(|definition| Part { source: source.clone(), definition }));
    }

    // Most parts take far less time to compile than OpenCL C's header does.
    let header = out.join("opencl-c.pch");
    let mut precompile = clang(llvm);
    precompile.args(["-emit-pch", "-internal-isystem"]).arg(llvm.clang_headers()?);
    output(precompile.args(["-x", "cl", "/dev/null", "-o"]).arg(&header))?;

    let path = |index: usize| out.join(parts[index].file_name());
    let next = AtomicUsize::new(0);
    let work = || {
        let mut symbols = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(part) = parts.get(index) else { return Ok(symbols) };
            let changed = |file: &Path| file.metadata().and_then(|file| file.modified()).ok();
            let mut inputs = shared.iter().map(PathBuf::as_path).chain([&*part.source]);
            if inputs.any(|input| changed(input) >= changed(&path(index))) {
                part.compile(llvm, &header, &path(index))?;
            }
            symbols.extend(definitions(llvm, &path(index))?.into_iter().map(|name| (name, index)));
        }
    };
    let jobs: usize = std::env::var("NUM_JOBS")?.parse()?;
    let symbols: Result<Vec<_>> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        threads.into_iter().map(|thread| thread.join().expect("no job panics")).collect()
    });
    let mut index = BTreeMap::new();
    for (name, module) in symbols?.concat() {
        if index.insert(name.clone(), module).is_some() {
            return Err(format!("the built-in library defines {name} twice").into());
        }
    }

    let mut text = String::from("static MODULES: &[&[u8]] = &[\n");
    for module in 0..parts.len() {
        writeln!(text, "    include_bytes!({:?}),", path(module))?;
    }
    text += "];\n";
    for (table, sources) in [("HAS_EFFECTS", WITH_EFFECTS), ("IS_LONG", LONG)] {
        let is_listed = |part: &Part| sources.iter().any(|&name| part.source.file_stem() == Some(name.as_ref()));
        writeln!(text, "static {table}: &[bool] = &{:?};", Vec::from_iter(parts.iter().map(is_listed)))?;
    }
    writeln!(text, "static SYMBOLS: &[(&str, usize)] = &{:?};", Vec::from_iter(index))?;
    Ok(std::fs::write(out.join("library.rs"), text)?)
}

impl Part {
    fn file_name(&self) -> String {
        let stem = self.source.file_stem().unwrap_or_default().display();
        format!("{stem}{}.bc", self.definition.as_deref().unwrap_or_default())
    }

    fn compile(&self, llvm: &Llvm, header: &Path, target: &Path) -> Result<()> {
        let is_ir = self.source.extension().is_some_and(|extension| extension == "ll");
        let mut command = if is_ir { llvm.command("llvm-as") } else { clang(llvm) };
        if !is_ir {
            command.args(["-emit-llvm-bc", "-include-pch"]).arg(header).args(&self.definition);
            command.args(SPECULATION.iter().flat_map(|option| ["-mllvm", option]));
        }
        output(command.arg(&self.source).arg("-o").arg(target)).map(drop)
    }
}

fn clang(llvm: &Llvm) -> Command {
    let mut command = llvm.command("clang");
    command.args(["-cc1", "-triple", "nvptx64", "-cl-std=CL3.0", FEATURES, "-finclude-default-header"]);
    command.args(["-O2", "-ffp-contract=off", "-relaxed-aliasing", "-fno-jump-tables"]);
    command
}

fn definitions(llvm: &Llvm, bitcode: &Path) -> Result<Vec<String>> {
    let options = ["--defined-only", "--extern-only", "--just-symbol-name"];
    let names = output(llvm.command("llvm-nm").args(options).arg(bitcode))?;
    Ok(names.lines().map(str::to_owned).collect())
}
