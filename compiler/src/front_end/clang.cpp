// Runs clang in this process, on files that the caller supplies. It never touches the real ones.

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/MultiplexConsumer.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/VirtualFileSystem.h>

using namespace llvm;

// Mirrors `Caller` in clang.rs.
struct Caller {
    void *state;
    // A file's bytes, which stay valid until the compilation ends; null if there is no such file.
    // Two paths of one file give the same address.
    const char *(*read)(void *state, const char *path, size_t path_length, size_t *length);
    void (*log)(void *state, const char *text, size_t length);
};

namespace {

// Clang takes two paths with one `identity` for one file.
vfs::Status status_of(StringRef path, sys::fs::file_type type, uint64_t identity, size_t size) {
    sys::fs::UniqueID id(hash_combine(type, size), identity);
    return vfs::Status(path, id, {}, 0, 0, size, type, sys::fs::all_read);
}

struct File final : vfs::File {
    std::string path;
    StringRef contents;

    File(std::string path, StringRef contents) : path(std::move(path)), contents(contents) {}

    ErrorOr<vfs::Status> status() override {
        auto address = reinterpret_cast<uintptr_t>(contents.data());
        return status_of(path, sys::fs::file_type::regular_file, address, contents.size());
    }

    ErrorOr<std::unique_ptr<MemoryBuffer>> getBuffer(const Twine &, int64_t, bool, bool) override {
        return MemoryBuffer::getMemBufferCopy(contents, path);
    }

    std::error_code close() override { return {}; }
};

struct Files final : vfs::FileSystem {
    const Caller &caller;

    explicit Files(const Caller &caller) : caller(caller) {}

    // Clang opens the files that it wants, and asks this only of their directories.
    ErrorOr<vfs::Status> status(const Twine &path) override {
        SmallString<128> normal(path.str());
        sys::path::remove_dots(normal, true);
        return status_of(path.str(), sys::fs::file_type::directory_file, hash_value(normal.str()), 0);
    }

    ErrorOr<std::unique_ptr<vfs::File>> openFileForRead(const Twine &twine) override {
        std::string path = twine.str();
        size_t length = 0;
        const char *contents = caller.read(caller.state, path.data(), path.size(), &length);
        if (!contents)
            return std::make_error_code(std::errc::no_such_file_or_directory);
        return std::make_unique<File>(path, StringRef(contents, length));
    }

    vfs::directory_iterator dir_begin(const Twine &, std::error_code &) override { return {}; }
    std::error_code setCurrentWorkingDirectory(const Twine &) override { return {}; }
    ErrorOr<std::string> getCurrentWorkingDirectory() const override { return "."; }
};

struct Log final : raw_ostream {
    const Caller &caller;

    explicit Log(const Caller &caller) : raw_ostream(true), caller(caller) {}

    void write_impl(const char *text, size_t length) override {
        caller.log(caller.state, text, length);
    }

    uint64_t current_pos() const override { return 0; }
};

// C99 lets a compiler drop an `inline` definition, and expects another unit to have one that is not inline. OpenCL
// programs never do. This keeps each as a weak definition, so that several units may still share a header.
struct KeepInlineDefinitions final : clang::ASTConsumer {
    bool HandleTopLevelDecl(clang::DeclGroupRef group) override {
        for (clang::Decl *declaration : group) {
            auto *function = dyn_cast<clang::FunctionDecl>(declaration);
            if (!function || !function->doesThisDeclarationHaveABody() || function->isInvalidDecl())
                continue;
            clang::ASTContext &context = function->getASTContext();
            if (context.GetGVALinkageForFunction(function) != clang::GVA_AvailableExternally)
                continue;
            function->addAttr(clang::WeakAttr::CreateImplicit(context));
            // Nothing in the source need call a kernel.
            if (function->hasAttr<clang::DeviceKernelAttr>())
                for (clang::FunctionDecl *each : function->redecls())
                    each->setInlineSpecified(false);
        }
        return true;
    }
};

struct Action final : clang::EmitLLVMOnlyAction {
    using EmitLLVMOnlyAction::EmitLLVMOnlyAction;

    std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance &compiler,
                                                          StringRef file) override {
        auto emitter = EmitLLVMOnlyAction::CreateASTConsumer(compiler, file);
        if (!emitter || !compiler.getLangOpts().OpenCL)
            return emitter;
        std::vector<std::unique_ptr<clang::ASTConsumer>> consumers;
        consumers.push_back(std::make_unique<KeepInlineDefinitions>());
        consumers.push_back(std::move(emitter));
        return std::make_unique<clang::MultiplexConsumer>(std::move(consumers));
    }
};

} // namespace

// Returns null if the source has errors.
extern "C" LLVMModuleRef ferricl_run_clang(LLVMContextRef context, const char *const *arguments,
                                           size_t count, const Caller *caller) {
    Log log(*caller);
    auto files = makeIntrusiveRefCnt<Files>(*caller);

    clang::DiagnosticOptions plain;
    auto diagnostics = clang::CompilerInstance::createDiagnostics(
        *files, plain, new clang::TextDiagnosticPrinter(log, plain));
    auto invocation = std::make_shared<clang::CompilerInvocation>();
    if (!clang::CompilerInvocation::CreateFromArgs(*invocation, {arguments, count}, *diagnostics))
        return nullptr;

    clang::CompilerInstance compiler(invocation);
    compiler.setVirtualFileSystem(files);
    compiler.createDiagnostics(new clang::TextDiagnosticPrinter(log, compiler.getDiagnosticOpts()));
    compiler.setVerboseOutputStream(log);
    Action action(unwrap(context));
    return compiler.ExecuteAction(action) ? wrap(action.takeModule().release()) : nullptr;
}
