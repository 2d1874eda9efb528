//! `ferricl compile`.

use std::ffi::{OsStr, OsString};
use std::fmt::Write as _;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use ferricl_abi::dsp::{PORTS, Processor};
use ferricl_abi::precompiled::PROCESSORS;
use ferricl_daemon::agents::choice::AgentName;
use ferricl_daemon::server::serve_privately;
use ferricl_net::connect::connect;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, BuildResult, SourceFile, SpirvModule};

use crate::build::build;
use crate::options::connect_limit;
use crate::private;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("inspection").multiple(true))]
pub struct Options {
    /// The agent whose device to build for, such as cpu or dsp
    #[arg(long, value_name = "KIND", default_value = "cpu", default_value_ifs([("linker_script", "true", "dsp"), ("firmware", "true", "dsp")]))]
    device: AgentName,
    /// Include machine code for this CPU, so that a daemon with no compiler can run the program. For the DSP, build for
    /// this processor instead of the memory map's
    #[arg(long, value_parser = targets())]
    target: Option<String>,
    /// Where to write the result [default with -S, --explain or --print-after: standard output]
    #[arg(short, long, value_name = "FILE", required_unless_present_any = ["inspection", "linker_script"])]
    output: Option<PathBuf>,
    /// Compile without linking. One C file gives a plain ELF object
    #[arg(short = 'c')]
    compile_only: bool,
    /// Print the assembly instead
    #[arg(short = 'S', long, group = "inspection")]
    assembly: bool,
    /// Say instead how each kernel is vectorised, and which lines cost a gather or a fallback
    #[arg(long, group = "inspection", conflicts_with = "compile_only")]
    explain: bool,
    /// Print instead each kernel's LLVM IR after these passes, such as `simplify,widen`
    #[arg(long, value_name = "PASS", value_delimiter = ',', group = "inspection", conflicts_with = "compile_only")]
    print_after: Vec<String>,
    /// The local size that those three assume [default: rows of a multiple of 64]
    #[arg(long, value_name = "X[,Y[,Z]]", value_delimiter = ',', requires = "inspection")]
    local_size: Vec<u64>,
    /// Write C source that defines the result as an array of this name
    #[arg(long, value_name = "NAME", conflicts_with = "inspection")]
    embed: Option<String>,
    /// Print the linker script for the DSP's memory map, and compile nothing. For a board, it is that of a core's firmware
    #[arg(long, group = "for_core", conflicts_with_all = ["inputs", "output"])]
    linker_script: bool,
    /// Build a core's firmware from the monitor and these C files and objects, for the board of the DSP's memory map
    #[arg(long, group = "for_core", conflicts_with_all = ["compile_only", "inspection", "embed", "target"])]
    firmware: bool,
    /// The core that those two are for, counted in the memory map's `[[cores]]`
    #[arg(long, value_name = "N", default_value_t = 0, requires = "for_core")]
    core: usize,
    /// Link this port into the firmware [default: the files are the port]
    #[arg(long, requires = "firmware", value_parser = PORTS)]
    port: Option<String>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    macros: Vec<OsString>,
    /// Look for included files here too
    #[arg(short = 'I', value_name = "DIR")]
    include_dirs: Vec<PathBuf>,
    /// OpenCL C (.cl) or SPIR-V (.spv); for the DSP also C (.c), objects (.o, .obj) and archives (.a, .lib)
    #[arg(required_unless_present_any = ["linker_script", "port"], value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// OpenCL build options
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<OsString>,
}

fn targets() -> Vec<&'static str> {
    let cores = Processor::ALL.into_iter().filter(|processor| processor.runs_loaded_code()).map(Processor::name);
    PROCESSORS.iter().map(|processor| processor.name).chain(cores).collect()
}

pub async fn compile(options: Options) -> anyhow::Result<ExitCode> {
    if options.linker_script || options.firmware {
        ensure!(options.device.to_string() == "dsp", "only the DSP has a memory map: leave out `--device`");
    }
    if options.linker_script {
        let status = std::process::Command::new(options.device.program()?)
            .args(["linker-script", &options.core.to_string()])
            .status()?;
        return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let job = job(&options)?;
    let dir = private::scratch_dir()?;
    let made = if options.firmware {
        firmware(&options, job, dir.path()).await?
    } else {
        let inspects = job.inspects();
        run_jobs(&options, vec![job], dir.path()).await?.and_then(|mut results| results.pop()).map(|result| {
            match &options.embed {
                Some(name) => as_array(name, &result.binary).into(),
                None if inspects => result.assembly.into(),
                None => result.binary,
            }
        })
    };
    let Some(bytes) = made else { return Ok(ExitCode::FAILURE) };
    match &options.output {
        Some(path) => fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?,
        // A reader that has seen enough, such as `head`, is no error.
        None => drop(io::stdout().write_all(&bytes)),
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints each job's log. `None` if any has failed.
async fn run_jobs(options: &Options, jobs: Vec<BuildJob>, dir: &Path) -> anyhow::Result<Option<Vec<BuildResult>>> {
    let device = options.device.to_string();
    let results = serve_privately(dir, &device, None, async |address, _| {
        let (mut client, mut results) = (connect(&address, connect_limit()).await?.client, Vec::new());
        for job in jobs {
            results.push(build(&mut client, job, |path| fs::read(OsStr::from_bytes(path)).ok()).await?);
        }
        anyhow::Ok(results)
    });
    let results = results.await??;
    results.iter().for_each(|result| eprint!("{}", result.log));
    Ok(results.iter().all(|result| result.status == 0).then_some(results))
}

/// Compiles each C file alone, and has the agent link the objects. `None` if either has said why it failed.
async fn firmware(options: &Options, job: BuildJob, dir: &Path) -> anyhow::Result<Option<Bytes>> {
    ensure!(
        std::env::var_os("FERRICL_DSP_MEMORY_MAP").is_some(),
        "a firmware is built for a board: set FERRICL_DSP_MEMORY_MAP to the board's memory map"
    );
    // An object has a job too, which checks it and can name it in an error.
    let (mut jobs, mut objects) = (Vec::new(), Vec::new());
    for (input, path) in job.inputs.iter().zip(&options.inputs) {
        match &input.input {
            Some(Input::Object(file)) if file.contents.as_ref().is_some_and(|bytes| bytes.starts_with(b"!<arch>")) => {
                bail!("{} is an archive: name the objects in it, or link with your own linker", path.display())
            }
            Some(Input::CSource(_) | Input::Object(_)) => {}
            _ => bail!("a firmware is made of C files and objects, and {} is neither", path.display()),
        }
        jobs.push(BuildJob { inputs: vec![input.clone()], output: BinaryType::CompiledObject.into(), ..job.clone() });
    }
    let compiled = if jobs.is_empty() { Some(Vec::new()) } else { run_jobs(options, jobs, dir).await? };
    let Some(compiled) = compiled else { return Ok(None) };
    for (index, (input, result)) in job.inputs.into_iter().zip(compiled).enumerate() {
        let object = match input.input {
            Some(Input::Object(file)) => file.contents.unwrap_or_default(),
            _ => result.binary,
        };
        let path = dir.join(format!("{index}.o"));
        fs::write(&path, object).with_context(|| format!("cannot write {}", path.display()))?;
        objects.push(path);
    }
    let mut linker = std::process::Command::new(options.device.program()?);
    linker.args(["firmware", &options.core.to_string(), options.port.as_deref().unwrap_or_default()]).args(objects);
    let linked = linker.stderr(std::process::Stdio::inherit()).output()?;
    Ok(linked.status.success().then(|| linked.stdout.into()))
}

fn job(options: &Options) -> anyhow::Result<BuildJob> {
    let is_input =
        |output: &PathBuf| options.inputs.iter().any(|input| input.canonicalize().ok().as_ref() == Some(output));
    ensure!(
        !options.output.iter().flat_map(|path| path.canonicalize()).any(|path| is_input(&path)),
        "the output is also an input"
    );
    let beside_sources = options.inputs.iter().filter_map(|input| input.parent()).filter(|dir| *dir != "");
    let includes = options.include_dirs.iter().map(PathBuf::as_path).chain(beside_sources).map(|dir| word("-I", dir));
    let macros = options.macros.iter().map(|definition| word("-D", definition));
    Ok(BuildJob {
        device_id: format!("{}0", options.device),
        options: macros.chain(includes).chain(options.options.iter().map(|option| word("", option))).collect(),
        output: if options.compile_only { BinaryType::CompiledObject } else { BinaryType::Executable }.into(),
        inputs: options.inputs.iter().map(|path| input(path)).collect::<Result<_, _>>()?,
        assembly: options.assembly,
        explain: options.explain,
        print_after: options.print_after.clone(),
        local_size: options.local_size.clone(),
        target: options.target.clone().unwrap_or_default(),
        ..BuildJob::default()
    })
}

fn word(prefix: &str, rest: impl AsRef<OsStr>) -> Bytes {
    [prefix.as_bytes(), rest.as_ref().as_bytes()].concat().into()
}

fn input(path: &Path) -> anyhow::Result<BuildInput> {
    let contents = Bytes::from(fs::read(path).with_context(|| format!("cannot read {}", path.display()))?);
    let file = || SourceFile { path: word("", path), contents: Some(contents.clone()) };
    let input = match path.extension().and_then(|extension| extension.to_str()) {
        _ if ferricl_abi::binary::Binary::read(&contents).is_ok() => Input::Binary(contents),
        Some("cl") => Input::Source(contents),
        Some("spv") => Input::Spirv(SpirvModule { words: contents, ..SpirvModule::default() }),
        Some("c") => Input::CSource(file()),
        Some("o" | "obj" | "a" | "lib") => Input::Object(file()),
        _ => bail!("cannot tell what {} is from its name: see `ferricl compile --help`", path.display()),
    };
    Ok(BuildInput { input: Some(input) })
}

fn as_array(name: &str, bytes: &[u8]) -> String {
    let mut text = format!("static const unsigned char {name}[] = {{");
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(text, "{}{byte},", if index % 24 == 0 { "\n    " } else { " " });
    }
    text + "\n};\n"
}
