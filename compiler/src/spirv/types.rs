//! SPIR-V's types.

use ferricl_codegen::{CONSTANT, GLOBAL, LOCAL};
use ferricl_llvm::Type;
use spirv::{Decoration, Dim, Op, StorageClass};

use super::reader::{Reader, Shape};
use super::stream::{Id, Instruction, Result};

pub fn address_space(class: u32) -> Result<u32> {
    match StorageClass::from_u32(class) {
        Some(StorageClass::Function | StorageClass::Generic | StorageClass::Input) => Ok(0),
        Some(StorageClass::CrossWorkgroup) => Ok(GLOBAL),
        Some(StorageClass::Workgroup) => Ok(LOCAL),
        Some(StorageClass::UniformConstant) => Ok(CONSTANT),
        Some(other) => Err(format!("this device lacks the storage class {other:?}")),
        None => Err(format!("storage class {class} is unknown")),
    }
}

impl Reader<'_> {
    fn entry(&self, id: Id) -> Result<&(Type, Shape)> {
        self.types.get(&id).ok_or_else(|| format!("%{id} is not a type"))
    }

    pub fn ty(&self, id: Id) -> Result<Type> {
        Ok(self.entry(id)?.0)
    }

    /// A type that a value can have.
    pub fn data_type(&self, id: Id) -> Result<Type> {
        Some(self.ty(id)?).filter(|ty| !ty.is_void()).ok_or_else(|| format!("no value has the type %{id}"))
    }

    pub fn shape(&self, id: Id) -> Result<&Shape> {
        Ok(&self.entry(id)?.1)
    }

    pub fn result_type(&self, instruction: Instruction<'_>) -> Result<Type> {
        self.ty(instruction.word(0)?)
    }

    pub fn pointee(&self, pointer_type: Id) -> Result<Id> {
        match self.shape(pointer_type)? {
            &Shape::Pointer(target) => Ok(target),
            _ => Err(format!("%{pointer_type} is not a pointer type")),
        }
    }

    /// The type that a value points to.
    pub fn target_of(&self, pointer: Id) -> Result<Type> {
        let (value, ty) = self.typed_value(pointer)?;
        value.ty().is_pointer().then_some(()).ok_or_else(|| format!("%{pointer} is not a pointer"))?;
        self.data_type(self.pointee(ty)?)
    }

    /// Returns whether the instruction is one that declares a type.
    pub fn declare_type(&mut self, instruction: Instruction<'_>) -> Result<bool> {
        let word = |index| instruction.word(index);
        let types_from =
            |index| instruction.from(index).iter().map(|&id| self.data_type(id)).collect::<Result<Vec<_>>>();
        let entry = match instruction.op {
            // A function's type is taken from its parameters.
            Op::TypeVoid | Op::TypeFunction => (Type::void(), Shape::Plain),
            Op::TypeBool => (Type::int(1), Shape::Plain),
            Op::TypeInt | Op::TypeFloat => (number_type(instruction.op, word(1)?)?, Shape::Plain),
            Op::TypeVector if [2, 3, 4, 8, 16].contains(&word(2)?) && is_scalar(self.ty(word(1)?)?) => {
                (self.ty(word(1)?)?.vector(word(2)? as usize), Shape::Sequence(word(1)?))
            }
            Op::TypeArray => {
                let length = self.constant_operand(instruction, 2)?;
                (self.data_type(word(1)?)?.array(length.into()), Shape::Sequence(word(1)?))
            }
            Op::TypeStruct => {
                let packed = self.decoration(word(0)?, Decoration::CPacked).is_some();
                let make = if packed { Type::packed_structure } else { Type::structure };
                (make(&types_from(1)?), Shape::Structure(instruction.from(1).to_vec()))
            }
            Op::TypeOpaque => (Type::structure(&[]), Shape::Plain),
            Op::TypePointer => (Type::pointer(address_space(word(1)?)?), Shape::Pointer(word(2)?)),
            Op::TypeForwardPointer => (Type::pointer(address_space(word(1)?)?), Shape::Plain),
            Op::TypeEvent => (Type::pointer(0), Shape::Plain),
            Op::TypeImage => (Type::pointer(GLOBAL), image_shape(instruction)?),
            Op::TypeSampler => (Type::pointer(CONSTANT), Shape::Sampler),
            Op::TypeSampledImage => {
                let parts = [GLOBAL, CONSTANT].map(Type::pointer);
                (Type::structure(&parts), Shape::SampledImage(word(1)?))
            }
            _ => return Ok(false),
        };
        let ty = entry.0;
        match self.types.insert(word(0)?, entry) {
            // It was declared forward.
            Some((earlier, Shape::Plain)) if earlier == ty && instruction.op == Op::TypePointer => Ok(true),
            Some(_) => Err(format!("%{} is defined twice", word(0)?)),
            None => Ok(true),
        }
    }
}

fn is_scalar(ty: Type) -> bool {
    ty.is_int() || ty.is_floating_point()
}

fn number_type(op: Op, bits: u32) -> Result<Type> {
    match (op, bits) {
        (Op::TypeInt, 8 | 16 | 32 | 64) => Ok(Type::int(bits)),
        (Op::TypeFloat, 16) => Ok(Type::half()),
        (Op::TypeFloat, 32) => Ok(Type::float()),
        (Op::TypeFloat, 64) => Ok(Type::double()),
        _ => Err(format!("there is no such type of {bits} bits")),
    }
}

fn image_shape(instruction: Instruction<'_>) -> Result<Shape> {
    let [_, _, dimensions, depth, arrayed, 0, _, _, access] = *instruction.operands else {
        return Err("multisampled images are not supported".into());
    };
    let name = match (Dim::from_u32(dimensions), arrayed) {
        (Some(Dim::Dim2D), 0) if depth == 1 => "image2d_depth",
        (Some(Dim::Dim2D), _) if depth == 1 => "image2d_array_depth",
        _ if depth == 1 => return Err("a depth image must have two dimensions".into()),
        (Some(Dim::Dim1D), 0) => "image1d",
        (Some(Dim::Dim1D), _) => "image1d_array",
        (Some(Dim::Dim2D), 0) => "image2d",
        (Some(Dim::Dim2D), _) => "image2d_array",
        (Some(Dim::Dim3D), 0) => "image3d",
        (Some(Dim::DimBuffer), 0) => "image1d_buffer",
        _ => return Err("OpenCL has no image of this shape".into()),
    };
    let access = ["read_only", "write_only", "read_write"].get(access as usize);
    Ok(Shape::Image(name, access.ok_or("the access qualifier is unknown")?))
}
