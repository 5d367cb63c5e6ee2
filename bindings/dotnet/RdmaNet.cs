// Byte streams over RDMA, through librdmanet, for .NET 8 and later on Linux and Windows.
// Add this file to a project that has AllowUnsafeBlocks. Addresses are as in "rdma://node7:9000".
#nullable enable
using System;
using System.IO;
using System.Net;
using System.Net.Sockets;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

namespace RdmaNet;

/// <summary>A failure of the library's. As with NetworkStream, the inner exception is a SocketException.</summary>
public sealed class RdmaException(int errno, string message) : IOException(message, new SocketException((int)Translate(errno)))
{
    // Each pair has Linux's number, and that of the C runtime of Windows.
    private static SocketError Translate(int errno) => (OperatingSystem.IsWindows() ? (0, errno) : (errno, 0)) switch
    {
        (6, _) or (_, 6) => SocketError.HostNotFound,
        (11, _) or (_, 11) => SocketError.WouldBlock,
        (13, _) or (_, 13) => SocketError.AccessDenied,
        (22, _) or (_, 22) => SocketError.InvalidArgument,
        (24, _) or (_, 24) => SocketError.TooManyOpenSockets,
        (32, _) or (_, 32) => SocketError.Shutdown,
        (98, _) or (_, 100) => SocketError.AddressAlreadyInUse,
        (99, _) or (_, 101) => SocketError.AddressNotAvailable,
        (100, _) or (_, 116) => SocketError.NetworkDown,
        (101, _) or (_, 118) => SocketError.NetworkUnreachable,
        (103, _) or (_, 106) => SocketError.ConnectionAborted,
        (104, _) or (_, 108) => SocketError.ConnectionReset,
        (107, _) or (_, 126) => SocketError.NotConnected,
        (110, _) or (_, 138) => SocketError.TimedOut,
        (111, _) or (_, 107) => SocketError.ConnectionRefused,
        (113, _) or (_, 110) => SocketError.HostUnreachable,
        _ => SocketError.SocketError,
    };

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

    // Each is held for a whole call, so that calls that overlap take turns, as a Socket's do.
    private readonly SemaphoreSlim reader = new(1), writer = new(1);
    private int readTimeout = Timeout.Infinite, writeTimeout = Timeout.Infinite;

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

    public IPEndPoint LocalEndPoint => C.EndPoint(LocalAddress);
    public IPEndPoint RemoteEndPoint => C.EndPoint(RemoteAddress);

    public RdmaOptions Options => new(handle);

    /// <summary>The name of the connection's RDMA device. It throws on soft and TCP.</summary>
    public string Device => handle.Text(C.rdmanet_device);

    /// <summary>The bits per second of that device's port, or 0 if they are unknown.</summary>
    public long Rate => handle.Check(C.rdmanet_rate(handle.Id));

    public override bool CanRead => !handle.IsClosed;
    public override bool CanWrite => !handle.IsClosed;
    public override bool CanSeek => false;
    public override bool CanTimeout => true;
    public override int ReadTimeout { get => readTimeout; set => readTimeout = CheckTimeout(value); }
    public override int WriteTimeout { get => writeTimeout; set => writeTimeout = CheckTimeout(value); }

    private static int CheckTimeout(int value) =>
        value is > 0 or Timeout.Infinite ? value : throw new ArgumentOutOfRangeException(nameof(value), "A timeout must be positive or infinite.");

    private static void TakeTurn(SemaphoreSlim turn, int timeout)
    {
        if (!turn.Wait(timeout)) throw new RdmaException(C.ETIMEDOUT, "The timeout has passed during an earlier call.");
    }

    /// <summary>Whether a read or a write would return at once, after waiting up to that many milliseconds.</summary>
    public bool Poll(int timeout, SelectMode mode) => handle.Poll(timeout, mode switch
    {
        SelectMode.SelectRead => C.Readable,
        SelectMode.SelectWrite => C.Writable,
        _ => throw new NotSupportedException("A failure shows as both SelectRead and SelectWrite."),
    });

    /// <summary>With an empty buffer, it waits until a read would not.</summary>
    public override int Read(Span<byte> buffer)
    {
        TakeTurn(reader, ReadTimeout);
        try
        {
            return (int)handle.Check(buffer.IsEmpty ? C.rdmanet_wait(handle.Id, C.Readable, ReadTimeout) : C.Read(handle.Id, buffer, ReadTimeout));
        }
        finally
        {
            reader.Release();
        }
    }

    public override void Write(ReadOnlySpan<byte> buffer)
    {
        ObjectDisposedException.ThrowIf(handle.IsClosed, this);
        TakeTurn(writer, WriteTimeout);
        try
        {
            while (!buffer.IsEmpty) buffer = buffer[(int)handle.Check(C.Write(handle.Id, buffer, WriteTimeout))..];
        }
        finally
        {
            writer.Release();
        }
    }

    /// <summary>A cancelled read takes no bytes. With an empty buffer, it waits until a read would not.</summary>
    public override async ValueTask<int> ReadAsync(Memory<byte> buffer, CancellationToken cancellationToken = default)
    {
        await reader.WaitAsync(cancellationToken).ConfigureAwait(false);
        try
        {
            return await handle.RetryAsync(C.Readable, buffer, TryRead, cancellationToken).ConfigureAwait(false);
        }
        finally
        {
            reader.Release();
        }

        static long TryRead(int id, Memory<byte> memory) => memory.IsEmpty ? C.rdmanet_wait(id, C.Readable, 0) : C.Read(id, memory.Span, 0);
    }

    /// <summary>A cancelled write may have sent a start of the buffer.</summary>
    public override async ValueTask WriteAsync(ReadOnlyMemory<byte> buffer, CancellationToken cancellationToken = default)
    {
        await writer.WaitAsync(cancellationToken).ConfigureAwait(false);
        try
        {
            do
            {
                int sent = await handle.RetryAsync(C.Writable, buffer, static (id, memory) => C.Write(id, memory.Span, 0), cancellationToken).ConfigureAwait(false);
                buffer = buffer[sent..];
            } while (!buffer.IsEmpty);
        }
        finally
        {
            writer.Release();
        }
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

    /// <summary>Is Socket's. After Receive, reads return 0, those that wait too.</summary>
    public void Shutdown(SocketShutdown how)
    {
        if (how != SocketShutdown.Receive) CloseWrite();
        if (how != SocketShutdown.Send) handle.Check(C.rdmanet_close_read(handle.Id));
    }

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
/// <param name="address">The address to listen on.</param>
/// <param name="reusePort">SO_REUSEPORT, which lets other processes listen on the same port.</param>
public sealed class RdmaListener(string address, bool reusePort = false) : IDisposable
{
    private readonly Handle handle = new(C.rdmanet_listen_with(C.Address(address), reusePort ? C.ReusePort : 0));

    public string LocalAddress => handle.Text(C.rdmanet_local_address);
    public IPEndPoint LocalEndPoint => C.EndPoint(LocalAddress);

    /// <summary>The options that connections accepted from now on start with.</summary>
    public RdmaOptions Options => new(handle);

    /// <summary>Whether Accept would return at once.</summary>
    public bool Pending() => handle.Poll(0, C.Readable);

    public RdmaStream Accept(int timeout = Timeout.Infinite) => new(new Handle((int)handle.Check(C.rdmanet_accept(handle.Id, timeout))));

    public async ValueTask<RdmaStream> AcceptAsync(CancellationToken cancellationToken = default) =>
        new(new Handle(await handle.RetryAsync(C.Readable, 0, static (id, _) => C.rdmanet_accept(id, 0), cancellationToken).ConfigureAwait(false)));

    public void Dispose() => handle.Dispose();
}

/// <summary>The socket options of a connection or a listener. rdmanet.h describes each.</summary>
public sealed class RdmaOptions
{
    private readonly Handle handle;

    internal RdmaOptions(Handle handle) => this.handle = handle;

    private enum Option { KeepAlive = 1, KeepIdle, KeepInterval, KeepCount, Linger, ReadBuffer, WriteBuffer, NoDelay }

    private int this[Option option]
    {
        get
        {
            handle.Check(C.rdmanet_get_option(handle.Id, (int)option, out int value));
            return value;
        }
        set => handle.Check(C.rdmanet_set_option(handle.Id, (int)option, value));
    }

    public bool KeepAlive { get => this[Option.KeepAlive] != 0; set => this[Option.KeepAlive] = value ? 1 : 0; }
    public int TcpKeepAliveTime { get => this[Option.KeepIdle]; set => this[Option.KeepIdle] = value; }
    public int TcpKeepAliveInterval { get => this[Option.KeepInterval]; set => this[Option.KeepInterval] = value; }
    public int TcpKeepAliveRetryCount { get => this[Option.KeepCount]; set => this[Option.KeepCount] = value; }
    public int ReceiveBufferSize { get => this[Option.ReadBuffer]; set => this[Option.ReadBuffer] = value; }
    public int SendBufferSize { get => this[Option.WriteBuffer]; set => this[Option.WriteBuffer] = value; }
    public bool NoDelay { get => this[Option.NoDelay] != 0; set => this[Option.NoDelay] = value ? 1 : 0; }

    public LingerOption LingerState
    {
        get => this[Option.Linger] is >= 0 and var seconds ? new(true, seconds) : new(false, 0);
        set => this[Option.Linger] = value.Enabled ? value.LingerTime : -1;
    }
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

    public bool Poll(int timeout, int readiness)
    {
        int result = C.rdmanet_wait(Id, readiness, timeout);
        return result != -C.EAGAIN && result != -C.ETIMEDOUT && Check(result) == 0;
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
    public const int Host = 0, Readable = 1, Writable = 2, ReusePort = 1, EAGAIN = 11;
    public static readonly int ETIMEDOUT = OperatingSystem.IsWindows() ? 138 : 110;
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

    public static IPEndPoint EndPoint(string address) => IPEndPoint.Parse(address.Split("://")[1]);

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
    [DllImport(Library)] public static extern int rdmanet_listen_with([MarshalAs(UnmanagedType.LPUTF8Str)] string address, int flags);
    [DllImport(Library)] public static extern int rdmanet_accept(int listener, int timeout);
    [DllImport(Library)] private static extern nint rdmanet_read(int conn, byte* buffer, nuint count, int timeout);
    [DllImport(Library)] private static extern nint rdmanet_write(int conn, byte* buffer, nuint count, int timeout);
    [DllImport(Library)] public static extern int rdmanet_close_write(int conn);
    [DllImport(Library)] public static extern int rdmanet_close_read(int conn);
    [DllImport(Library)] public static extern int rdmanet_set_option(int handle, int option, int value);
    [DllImport(Library)] public static extern int rdmanet_get_option(int handle, int option, out int value);
    [DllImport(Library)] public static extern int rdmanet_wait(int handle, int readiness, int timeout);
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
