//! Stores the firmware that an administrator sends, where Linux loads it from.

use ferricl_core::plugin::Answer;
use ferricl_proto::v1::InstallFirmwareRequest;
use object::Object;

use crate::config::Board;
use crate::units::replace_file;

pub fn install_firmware(
    board: &Board,
    InstallFirmwareRequest { core, image, .. }: InstallFirmwareRequest,
) -> Answer<()> {
    let last = board.cores.len() - 1;
    let core = board.cores.get(core as usize).ok_or(format!("there is no core {core}: they are 0 to {last}"))?;
    let path =
        core.installed.as_ref().ok_or("the daemon loads no firmware of its own with `dsp.firmware` or `dsp.attach`")?;
    let file = object::File::parse(&*image).map_err(|error| format!("the firmware is not an ELF file: {error}"))?;
    file.section_by_name(".resource_table").ok_or("the firmware has no `.resource_table`, so it cannot use rpmsg")?;
    Ok(replace_file(path, &image)?)
}
