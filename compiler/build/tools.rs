//! Finds and runs LLVM's programs.

use std::path::PathBuf;
use std::process::Command;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Llvm {
    programs: PathBuf,
}

impl Llvm {
    /// Looks where `llvm-sys` does.
    pub fn find() -> Result<Self> {
        println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");
        let programs = match std::env::var_os("LLVM_SYS_221_PREFIX") {
            Some(prefix) => PathBuf::from(prefix).join("bin"),
            None => output(Command::new("llvm-config-22").arg("--bindir"))
                .map_err(|error| format!("{error}\nInstall LLVM 22, or set LLVM_SYS_221_PREFIX."))?
                .into(),
        };
        Ok(Self { programs })
    }

    pub fn command(&self, program: &str) -> Command {
        Command::new(self.programs.join(program))
    }

    pub fn directory(&self, option: &str) -> Result<PathBuf> {
        Ok(output(self.command("llvm-config").arg(option))?.into())
    }

    pub fn clang_headers(&self) -> Result<PathBuf> {
        Ok(PathBuf::from(output(self.command("clang").arg("-print-resource-dir"))?).join("include"))
    }
}

/// Runs a command, which must succeed, for what it prints.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program} failed:\n{errors}").into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
