// Byte streams over RDMA, through librdmanet, for .NET 8 and later on Linux and Windows.
// Add this file to a project that has AllowUnsafeBlocks. Addresses are as in "rdma://node7:9000".
#nullable enable
using System;
using System.IO;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

namespace RdmaNet;

/// <summary>A failure of the library's.</summary>
public sealed class RdmaException(int errno, string message) : IOException(message)
{
    /// <summary>The value from the system's errno.h, as rdmanet.h lists them.</summary>
    public int Errno { get; } = errno;
}

/// <summary>This host's RDMA.</summary>
public static class Rdma
{
    /// <summary>Whether this host can use RDMA. If not, <see cref="Device"/> throws the reason.</summary>
    public static bool IsAvailable => C.rdmanet_available() == 0;

    /// <summary>The name of the fastest device.</summary>
    public static string Device => C.Text(C.rdmanet_device, C.Host);

    /// <summary>The bits per second of that device's port, or 0 if they are unknown.</summary>
    public static long Rate => C.Check(C.rdmanet_rate(C.Host));
}

/// <summary>A connection. Its asynchronous methods hold no thread, and Dispose ends every call.</summary>
public sealed class RdmaStream : Stream
{
    private readonly Handle handle;

    internal RdmaStream(Handle handle) => this.handle = handle;

    /// <summary>Connects to an address, within a timeout in milliseconds.</summary>
    public static RdmaStream Connect(string address, int timeout = Timeout.Infinite) =>
        new(new Handle(C.rdmanet_dial(C.Address(address), timeout)));

    /// <summary>Connects to an address.</summary>
    public static async Task<RdmaStream> ConnectAsync(string address, CancellationToken cancellationToken = default)
    {
        cancellationToken.ThrowIfCancellationRequested();
        var stream = Connect(address, 0);
        try
        {
            await stream.handle.RetryAsync(C.Writable, 0, static (id, _) => C.rdmanet_finish_dial(id, 0), cancellationToken).ConfigureAwait(false);
            return stream;
        }
        catch
        {
            stream.Dispose();
            throw;
        }
    }

    /// <summary>This end's address. Its scheme is the network that carries the connection.</summary>
    public string LocalAddress => handle.Text(C.rdmanet_local_address);

    public string RemoteAddress => handle.Text(C.rdmanet_remote_address);

    /// <summary>The name of the connection's RDMA device. It throws on soft and TCP.</summary>
    public string Device => handle.Text(C.rdmanet_device);

    /// <summary>The bits per second of that device's port, or 0 if they are unknown.</summary>
    public long Rate => handle.Check(C.rdmanet_rate(handle.Id));

    public override bool CanRead => !handle.IsClosed;
    public override bool CanWrite => !handle.IsClosed;
    public override bool CanSeek => false;
    public override bool CanTimeout => true;
    public override int ReadTimeout { get; set; } = Timeout.Infinite;
    public override int WriteTimeout { get; set; } = Timeout.Infinite;

    public override int Read(Span<byte> buffer) => (int)handle.Check(C.Read(handle.Id, buffer, ReadTimeout));

    public override void Write(ReadOnlySpan<byte> buffer)
    {
        while (!buffer.IsEmpty) buffer = buffer[(int)handle.Check(C.Write(handle.Id, buffer, WriteTimeout))..];
    }

    /// <summary>A cancelled read takes no bytes. With an empty buffer, it waits until a read would not.</summary>
    public override ValueTask<int> ReadAsync(Memory<byte> buffer, CancellationToken cancellationToken = default) =>
        buffer.IsEmpty
            ? AwaitBytesAsync(cancellationToken)
            : handle.RetryAsync(C.Readable, buffer, static (id, memory) => C.Read(id, memory.Span, 0), cancellationToken);

    private async ValueTask<int> AwaitBytesAsync(CancellationToken cancellationToken)
    {
        await handle.WhenReady(C.Readable).WaitAsync(cancellationToken).ConfigureAwait(false);
        return Read([]);
    }

    /// <summary>A cancelled write may have sent a start of the buffer.</summary>
    public override async ValueTask WriteAsync(ReadOnlyMemory<byte> buffer, CancellationToken cancellationToken = default)
    {
        do
        {
            int sent = await handle.RetryAsync(C.Writable, buffer, static (id, memory) => C.Write(id, memory.Span, 0), cancellationToken).ConfigureAwait(false);
            buffer = buffer[sent..];
        } while (!buffer.IsEmpty);
    }

    public override int Read(byte[] buffer, int offset, int count) => Read(Slice(buffer, offset, count).Span);
    public override void Write(byte[] buffer, int offset, int count) => Write(Slice(buffer, offset, count).Span);

    public override Task<int> ReadAsync(byte[] buffer, int offset, int count, CancellationToken cancellationToken) =>
        ReadAsync(Slice(buffer, offset, count), cancellationToken).AsTask();

    public override Task WriteAsync(byte[] buffer, int offset, int count, CancellationToken cancellationToken) =>
        WriteAsync(Slice(buffer, offset, count), cancellationToken).AsTask();

    // Stream's own versions of these four would make a write wait for a pending read.
    public override IAsyncResult BeginRead(byte[] buffer, int offset, int count, AsyncCallback? callback, object? state) =>
        TaskToAsyncResult.Begin(ReadAsync(buffer, offset, count), callback, state);

    public override IAsyncResult BeginWrite(byte[] buffer, int offset, int count, AsyncCallback? callback, object? state) =>
        TaskToAsyncResult.Begin(WriteAsync(buffer, offset, count), callback, state);

    public override int EndRead(IAsyncResult asyncResult) => TaskToAsyncResult.End<int>(asyncResult);
    public override void EndWrite(IAsyncResult asyncResult) => TaskToAsyncResult.End(asyncResult);

    private static Memory<byte> Slice(byte[] buffer, int offset, int count)
    {
        ValidateBufferArguments(buffer, offset, count);
        return buffer.AsMemory(offset, count);
    }

    /// <summary>Ends the stream to the peer. Reading goes on.</summary>
    public void CloseWrite() => handle.Check(C.rdmanet_close_write(handle.Id));

    public override void Flush() { }
    public override Task FlushAsync(CancellationToken cancellationToken) => Task.CompletedTask;

    protected override void Dispose(bool disposing)
    {
        handle.Dispose();
        base.Dispose(disposing);
    }

    public override long Length => throw new NotSupportedException();
    public override long Position { get => throw new NotSupportedException(); set => throw new NotSupportedException(); }
    public override long Seek(long offset, SeekOrigin origin) => throw new NotSupportedException();
    public override void SetLength(long value) => throw new NotSupportedException();
}

/// <summary>A listener. Dispose ends the calls that wait.</summary>
public sealed class RdmaListener(string address) : IDisposable
{
    private readonly Handle handle = new(C.rdmanet_listen(C.Address(address)));

    public string LocalAddress => handle.Text(C.rdmanet_local_address);

    public RdmaStream Accept(int timeout = Timeout.Infinite) => new(new Handle((int)handle.Check(C.rdmanet_accept(handle.Id, timeout))));

    public async ValueTask<RdmaStream> AcceptAsync(CancellationToken cancellationToken = default) =>
        new(new Handle(await handle.RetryAsync(C.Readable, 0, static (id, _) => C.rdmanet_accept(id, 0), cancellationToken).ConfigureAwait(false)));

    public void Dispose() => handle.Dispose();
}

// A SafeHandle would put off the close until blocked calls had returned, and the library
// needs none: a call on a closed handle only fails.
internal sealed class Handle(int result) : IDisposable
{
    private readonly Task?[] waits = new Task?[C.Writable + 1]; // by event; it is its own lock

    // Dispose does not wait for delivery, so the end of the process does.
    static Handle() => AppDomain.CurrentDomain.ProcessExit += (_, _) => C.rdmanet_finish_closes(10_000);

    public int Id { get; } = (int)C.Check(result);
    public bool IsClosed { get; private set; }

    public long Check(long result)
    {
        GC.KeepAlive(this);
        return C.Check(result);
    }

    public string Text(C.TextFunction function)
    {
        string text = C.Text(function, Id);
        GC.KeepAlive(this);
        return text;
    }

    // Repeats a call that has a timeout of 0, each time the event comes, until it is done.
    public async ValueTask<int> RetryAsync<T>(int readiness, T state, Func<int, T, long> call, CancellationToken cancellationToken)
    {
        while (true)
        {
            cancellationToken.ThrowIfCancellationRequested();
            long result = call(Id, state);
            if (result != -C.EAGAIN) return (int)Check(result);
            await WhenReady(readiness).WaitAsync(cancellationToken).ConfigureAwait(false);
        }
    }

    // Callers share a request to the library, so cancelled ones leave nothing behind.
    public unsafe Task WhenReady(int readiness)
    {
        lock (waits)
        {
            if (waits[readiness] is { IsCompleted: false } pending) return pending;
            var ready = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
            var root = GCHandle.Alloc(ready);
            int result = C.rdmanet_notify(Id, readiness, &OnReady, GCHandle.ToIntPtr(root));
            if (result < 0) root.Free();
            Check(result);
            return waits[readiness] = ready.Task;
        }
    }

    [UnmanagedCallersOnly(CallConvs = [typeof(CallConvCdecl)])]
    private static void OnReady(nint arg)
    {
        var root = GCHandle.FromIntPtr(arg);
        var ready = (TaskCompletionSource)root.Target!;
        root.Free();
        ready.SetResult();
    }

    public void Dispose()
    {
        IsClosed = true;
        _ = C.rdmanet_finish_dial(Id, 0); // after a timeout of 0, close does not wait
        _ = C.rdmanet_close(Id);
        GC.SuppressFinalize(this);
    }

    ~Handle() => Dispose();
}

// The functions of rdmanet.h.
internal static unsafe class C
{
    public const int Host = 0, Readable = 1, Writable = 2, EAGAIN = 11;
    private const int EBADF = 9, NameMax = 128; // both errnos are the same on Linux and Windows
    private const string Library = "rdmanet";

    public delegate int TextFunction(int handle, byte[] buffer, nuint size);

    public static long Check(long result) => result switch
    {
        >= 0 => result,
        -EBADF => throw new ObjectDisposedException(nameof(RdmaNet), "The connection or listener is closed."),
        _ => throw new RdmaException((int)-result, Marshal.PtrToStringUTF8(rdmanet_last_error()) ?? ""),
    };

    public static string Address(string address) =>
        address.Contains('\0') ? throw new ArgumentException("The address contains a null character.", nameof(address)) : address;

    public static string Text(TextFunction function, int handle)
    {
        var buffer = new byte[NameMax];
        return System.Text.Encoding.UTF8.GetString(buffer, 0, (int)Check(function(handle, buffer, NameMax)));
    }

    public static long Read(int conn, Span<byte> buffer, int timeout)
    {
        fixed (byte* start = buffer) return rdmanet_read(conn, start, (nuint)buffer.Length, timeout);
    }

    public static long Write(int conn, ReadOnlySpan<byte> buffer, int timeout)
    {
        fixed (byte* start = buffer) return rdmanet_write(conn, start, (nuint)buffer.Length, timeout);
    }

    [DllImport(Library)] public static extern int rdmanet_dial([MarshalAs(UnmanagedType.LPUTF8Str)] string address, int timeout);
    [DllImport(Library)] public static extern int rdmanet_finish_dial(int conn, int timeout);
    [DllImport(Library)] public static extern int rdmanet_listen([MarshalAs(UnmanagedType.LPUTF8Str)] string address);
    [DllImport(Library)] public static extern int rdmanet_accept(int listener, int timeout);
    [DllImport(Library)] private static extern nint rdmanet_read(int conn, byte* buffer, nuint count, int timeout);
    [DllImport(Library)] private static extern nint rdmanet_write(int conn, byte* buffer, nuint count, int timeout);
    [DllImport(Library)] public static extern int rdmanet_close_write(int conn);
    [DllImport(Library)] public static extern int rdmanet_close(int handle);
    [DllImport(Library)] public static extern int rdmanet_finish_closes(int timeout);
    [DllImport(Library)] public static extern int rdmanet_notify(int handle, int readiness, delegate* unmanaged[Cdecl]<nint, void> callback, nint arg);
    [DllImport(Library)] public static extern int rdmanet_local_address(int handle, [Out] byte[] buffer, nuint size);
    [DllImport(Library)] public static extern int rdmanet_remote_address(int conn, [Out] byte[] buffer, nuint size);
    [DllImport(Library)] public static extern int rdmanet_available();
    [DllImport(Library)] public static extern int rdmanet_device(int conn, [Out] byte[] buffer, nuint size);
    [DllImport(Library)] public static extern long rdmanet_rate(int conn);
    [DllImport(Library)] private static extern nint rdmanet_last_error();
}
