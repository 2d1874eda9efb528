//! Image instructions.

use ferricl_llvm::{IntPredicate, Type, Value};
use opencl_sys as cl;
use spirv::Op;

use super::calls::Argument;
use super::calls::Sign::Signed;
use super::reader::{Reader, Shape};
use super::stream::{Id, Instruction, Result};

/// An image, and its sampler if it has one.
struct Image {
    shape: &'static str,
    arguments: Vec<Argument>,
}

impl Image {
    /// Its pixels are single floats, which some compilers put in vectors all the same.
    fn is_depth(&self) -> bool {
        self.shape.ends_with("_depth")
    }
}

impl Reader<'_> {
    pub fn evaluate_image(&self, instruction: Instruction<'_>) -> Result<Value> {
        let (builder, int) = (&self.builder, Type::int(32));
        let (ty, operand) = (|| self.result_type(instruction), |index| self.operand(instruction, index));
        let image = || self.image(instruction.word(2)?);
        Ok(match instruction.op {
            Op::SampledImage => self.construct(ty()?, &[operand(2)?, operand(3)?]),
            Op::Image => builder.extract_value(operand(2)?, 0),
            Op::ImageRead | Op::ImageSampleExplicitLod => {
                let (image, ty) = (image()?, ty()?);
                let arguments = [&image.arguments[..], &[self.coordinates(operand(3)?)]].concat();
                let read = |name| self.call(name, ty, &arguments);
                if image.is_depth() {
                    let depth = self.call("read_imagef", Type::float(), &arguments);
                    return Ok(if ty.is_vector() { builder.splat(depth, ty.lanes()) } else { depth });
                }
                if ty.scalar().is_floating_point() {
                    return Ok(read(if ty.scalar() == Type::half() { "read_imageh" } else { "read_imagef" }));
                }
                builder.select(self.is_signed(&image), read("read_imagei"), read("read_imageui"))
            }
            Op::ImageQueryFormat => {
                builder.sub(self.query(&image()?, "channel_data_type"), int.constant(cl::CL_SNORM_INT8.into()))
            }
            Op::ImageQueryOrder => builder.sub(self.query(&image()?, "channel_order"), int.constant(cl::CL_R.into())),
            Op::ImageQuerySize | Op::ImageQuerySizeLod => {
                let (image, ty) = (image()?, ty()?);
                let axes: &[&str] = match image.shape.trim_end_matches("_depth") {
                    "image1d_array" => &["width", "array_size"],
                    "image2d" => &["width", "height"],
                    "image2d_array" => &["width", "height", "array_size"],
                    "image3d" => &["width", "height", "depth"],
                    _ => return Ok(builder.resize(self.query(&image, "width"), ty, false)),
                };
                self.vector(ty, axes.iter().map(|axis| builder.resize(self.query(&image, axis), ty.scalar(), false)))
            }
            _ => return Err("this instruction is not supported".into()),
        })
    }

    pub fn write_image(&self, instruction: Instruction<'_>) -> Result<()> {
        let (image, color) = (self.image(instruction.word(0)?)?, self.operand(instruction, 2)?);
        let color = if image.is_depth() { self.elements(color)[0] } else { color };
        let mut arguments = image.arguments;
        arguments.extend([self.coordinates(self.operand(instruction, 1)?), Signed.of(color)]);
        let name = match color.ty().scalar() {
            ty if ty == Type::half() => "write_imageh",
            ty if ty.is_floating_point() => "write_imagef",
            _ => "write_image_integers",
        };
        self.call(name, Type::void(), &arguments);
        Ok(())
    }

    /// The arguments that name a place in an image.
    pub fn image_at(&self, image: Id, at: Value) -> Result<Vec<Argument>> {
        Ok([self.image(image)?.arguments, vec![self.coordinates(at)]].concat())
    }

    fn image(&self, id: Id) -> Result<Image> {
        let (mut value, mut ty) = self.typed_value(id)?;
        let mut sampler = None;
        if let &Shape::SampledImage(image_type) = self.shape(ty)? {
            sampler = Some(Argument::named(self.builder.extract_value(value, 1), "ocl_sampler"));
            (value, ty) = (self.builder.extract_value(value, 0), image_type);
        }
        let &Shape::Image(shape, _) = self.shape(ty)? else { return Err(format!("%{id} is not an image")) };
        let image = Argument::named(value, &format!("ocl_{shape}_ro"));
        Ok(Image { shape, arguments: [image].into_iter().chain(sampler).collect() })
    }

    /// OpenCL C takes four where there are three.
    fn coordinates(&self, at: Value) -> Argument {
        Signed.of(if at.ty().lanes() == 3 { self.builder.pick(at, [0, 1, 2, 2]) } else { at })
    }

    fn query(&self, image: &Image, what: &str) -> Value {
        let bits = if what == "array_size" { 64 } else { 32 };
        self.call(&format!("get_image_{what}"), Type::int(bits), &image.arguments[..1])
    }

    /// SPIR-V's integers have no sign, so the image's format decides.
    fn is_signed(&self, image: &Image) -> Value {
        let last_signed = Type::int(32).constant(cl::CL_SIGNED_INT32.into());
        self.builder.compare(IntPredicate::LLVMIntULE, self.query(image, "channel_data_type"), last_signed)
    }
}
